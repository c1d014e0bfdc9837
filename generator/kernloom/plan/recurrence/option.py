"""The numbers of the two forms of kernel that take a recurrence's steps in order."""

from collections.abc import Iterator
from dataclasses import dataclass

from kernloom.language.tree import Expr, Tensor
from kernloom.plan.lanes import Write
from kernloom.plan.option import Option, RowOption
from kernloom.plan.recurrence.batches import Batch, Block
from kernloom.plan.reduce.option import Reduction
from kernloom.plan.structs import DIVIDER, STEPS, Parameter, dividers

_LIGHT_STATE, _RESIDENT_THREADS = 32, 512  # in registers of a thread; on a multiprocessor


@dataclass(frozen=True)
class Update:
    """A recurrence's step, which replaces its state."""

    name: str
    term: Expr
    start: Expr | None = None  # if it is not zero
    kind = "step"


@dataclass(kw_only=True)
class RecurrenceOption(Option):
    rows: tuple[Expr, ...]
    step: Expr
    reverse: bool
    members: int  # threads that work together
    writes: list[Write]


@dataclass(kw_only=True)
class RegisterOption(RecurrenceOption, RowOption):
    """A team holds a row's state, along the block's `inner`. Each member has `chunks` vectors of it."""

    block: Block  # whose teams lie along one further index than `rows`
    chunks: int
    width: int
    stages: list[Reduction | Update]
    starts: dict[str, Expr]  # of the states that do not start at zero
    fixed: dict[str, Expr]  # reads that are the same at each step, by the names of their variables
    reads: dict[Batch, Expr]
    results: dict[Batch, Write]
    scatters: list[Write]  # of one element for each row and step
    final_writes: list[Write]
    digits: list[Expr]  # the spec's rows, if the block's teams lie along all of them
    is_short: bool  # a step is, so that several are unrolled

    @property
    def expressions(self) -> list[Expr]:
        return [*super().expressions, *self.rows, self.block.across, self.step]

    @property
    def printed(self) -> list[Expr]:
        return [*super().printed, *self.digits]

    @property
    def own_parameters(self) -> list[Parameter]:
        return [Parameter("blocks_across", DIVIDER), *dividers(self.rows)]

    @property
    def partial_results(self) -> int:
        """That a member gathers side by side for each reduction, so that an addition need not wait for the last."""
        return 2 if self.chunks > 2 else 1

    @property
    def least_blocks(self) -> int:
        """That must fit a multiprocessor together. Several states take what registers there are."""
        held = self.chunks * self.width * sum(s.term.dtype.bytes // 4 for s in self.stages if isinstance(s, Update))
        is_light = self.compact and held <= _LIGHT_STATE and len(self.fixed) <= 4
        return _RESIDENT_THREADS // self.threads if is_light and self.members > 1 else 1

    def described(self) -> Iterator[str]:
        yield f"along {self.step.name}: {', then '.join(stage.kind for stage in self.stages)}"
        yield (
            f"the state is in registers, {self.chunks * self.width} elements in each of {self.members} threads;"
            f" {self.block.steps} steps at a time pass through shared memory"
        )


@dataclass(kw_only=True)
class MemoryOption(RecurrenceOption):
    """Each step reads the state that the one before it left in memory."""

    coupled: tuple[Expr, ...]  # along which an element reads others
    state: Tensor
    value: Expr
    on_chip: bool
    spreads: Expr  # when each step is a launch over the whole device

    @property
    def expressions(self) -> list[Expr]:
        return [*super().expressions, *self.rows, *self.coupled, self.step]

    @property
    def own_parameters(self) -> list[Parameter]:
        return [Parameter("steps", STEPS), *dividers(self.rows), *dividers(self.coupled)]

    def described(self) -> Iterator[str]:
        over = ", ".join(index.name for index in self.coupled)
        worker = "warp" if self.members > 1 else "thread"
        yield f"along {self.step.name}, a {worker} works out each element of the state over ({over})"
        if self.on_chip:
            yield "a block keeps two states in shared memory"
        else:
            yield "scratch: two states; if they are few and large, each step is a launch"
