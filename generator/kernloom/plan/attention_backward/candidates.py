"""Finds the statements that look like attention's gradients. `match.py` then says whether they are."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernloom.language.kinds import Form, Op, Reducer
from kernloom.language.tree import Expr, Statement, Tensor, accesses, walk
from kernloom.plan.attention.match import MAX_HEAD
from kernloom.plan.factors import has_two_sides
from kernloom.plan.graph import reads_of
from kernloom.spec.model import Role

EXPONENTIALS = (Op.EXP, Op.EXP2, Op.EXP_BELOW)


@dataclass(frozen=True)
class Candidate:
    dots: list[Statement]  # each has one element for each query and key
    readers: list[Statement]  # of the dots, and of the scores that are made of them

    @property
    def statements(self) -> list[Statement]:
        return [*self.dots, *self.readers]

    @property
    def scores(self) -> list[Statement]:
        return [each for each in self.readers if _is_a_score(each, self.dots[0])]

    @property
    def results(self) -> list[Statement]:
        """What reaches memory."""
        scores = self.scores
        return [each for each in self.readers if each not in scores or each.target.role is not Role.INTERMEDIATE]


def is_a_head_size(extent: Expr) -> bool:
    return extent.op is Form.CONST and extent.integer % 8 == 0 and 0 < extent.integer <= MAX_HEAD


def _is_a_dot(statement: Statement) -> bool:
    value = statement.value
    return has_two_sides(value) and len(value.bound) == 1 and is_a_head_size(value.bound[0].extent)


def _is_a_score(statement: Statement, dot: Statement) -> bool:
    is_pointwise = not (statement.value.bound or statement.scatters)
    return is_pointwise and Counter(statement.target.shape) == Counter(dot.target.shape)


def _around(seed: Statement, statements: Sequence[Statement]) -> Candidate:
    dots: list[Statement] = []
    readers: dict[Statement, set[Tensor]] = {}  # each with the dots behind it
    behind: dict[Tensor, set[Tensor]] = {}
    for statement in statements:
        if sources := {dot for tensor in reads_of(statement) for dot in behind.get(tensor, ())}:
            readers[statement] = sources
            if _is_a_score(statement, seed):
                behind[statement.target] = sources
        elif Counter(statement.target.shape) == Counter(seed.target.shape) and _is_a_dot(statement):
            dots.append(statement)
            behind[statement.target] = {statement.target}
    joined = {seed.target}
    for _ in dots:
        joined = joined.union(*(sources for sources in readers.values() if sources & joined))
    return Candidate(
        [dot for dot in dots if dot.target in joined], [each for each, sources in readers.items() if sources & joined]
    )


def _exponentiates(statement: Statement, tensors: set[Tensor]) -> bool:
    powers = (expr for expr in walk(statement.value) if expr.op in EXPONENTIALS)
    return any(access.tensor in tensors for access in accesses(*powers))


def candidates_in(statements: Sequence[Statement], least_dots: int) -> Iterator[Candidate]:
    """Exponentials of dot products, of which only sums are taken."""
    if not any(expr.op in EXPONENTIALS for expr in walk(*(statement.value for statement in statements))):
        return
    seen: set[Tensor] = set()
    for seed in statements:
        if seed.target in seen or not _is_a_dot(seed):
            continue
        found = _around(seed, statements)
        on_chip = {statement.target for statement in (*found.dots, *found.scores)}
        seen |= on_chip
        reductions = [each.value for each in found.readers if each.value.bound]
        only_sums = all(total.op is Form.REDUCE and total.reducer is Reducer.SUM for total in reductions)
        is_weighted = any(_exponentiates(reader, on_chip) for reader in found.readers)
        if len(found.dots) >= least_dots and only_sums and is_weighted and any(map(has_two_sides, reductions)):
            yield found
