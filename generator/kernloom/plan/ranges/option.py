"""The numbers of one kernel for ranges from data."""

from collections.abc import Iterator
from dataclasses import dataclass

from kernloom.language.show import show
from kernloom.language.tree import Expr
from kernloom.plan.lanes import Write
from kernloom.plan.option import Option
from kernloom.plan.reduce.option import Reduction
from kernloom.plan.structs import RANGE_TEAMS, Parameter, dividers


@dataclass(frozen=True)
class Ranged:
    reduction: Reduction
    counter: Expr
    count: Expr


@dataclass(kw_only=True)
class RangesOption(Option):
    indices: tuple[Expr, ...]
    width: int
    unroll: int  # terms that a member loads together
    least_blocks: int  # that must fit a multiprocessor together
    loops: list[Ranged]  # each may use the results of those before it
    early_counts: list[Expr]  # that need no such result, and so tell a long range beforehand
    neighbours: Expr  # how many results in a row have the same ranges
    covered: Expr  # the extent of an axis that the ranges lie along
    usual_count: Expr  # a guess from the sizes
    table_rows: Expr  # of a tensor from which the terms gather vectors, or zero
    writes: list[Write]
    spread: Expr | None  # a loop, for each of whose terms the writes are made

    @property
    def expressions(self) -> list[Expr]:
        return [*super().expressions, *self.indices]

    @property
    def own_parameters(self) -> list[Parameter]:
        return [Parameter("teams", RANGE_TEAMS), *dividers(self.indices)]

    def described(self) -> Iterator[str]:
        kinds = ", then ".join([*(loop.reduction.kind for loop in self.loops), *["scatter"] * bool(self.spread)])
        yield f"{kinds}, with vectors of {self.width} along {self.indices[-1].name}"
        yield f"teams are sized for ranges of {show(self.usual_count)}; a much longer one gets its whole block"
