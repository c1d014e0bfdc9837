"""Which outputs a caller may put in the very memory of an input."""

from collections.abc import Sequence
from contextlib import suppress

from kernloom.language.kinds import Form
from kernloom.language.program import Program
from kernloom.language.tree import Statement, accesses
from kernloom.plan.families import Problem, fit
from kernloom.plan.fusion import expressions_of
from kernloom.plan.grouping import MOST_STATEMENTS
from kernloom.plan.model import Alias, Misfit, Target
from kernloom.spec.model import Role


def aliases_of(
    program: Program, statements: Sequence[Statement], problems: Sequence[Problem | None], target: Target
) -> tuple[Alias, ...]:
    """An output may be an input that is read only by the thread that writes the same element.

    `problems` are the ways to run the kernel as one launch, with None for a hand-written body.
    """
    reads = accesses(*expressions_of(statements))
    pairs = [
        (write, name)
        for write in statements
        if write.target.role is Role.OUTPUT and write.target not in program.saved
        for name, tensor in program.tensors.items()
        if tensor.role is Role.INPUT
        and (tensor.shape, tensor.dtype.bits) == (write.target.shape, write.target.dtype.bits)
    ]
    # What a caller may do must not depend on whether the estimates cut the kernel in two.
    whole = problems
    if pairs and not problems and len(statements) <= MOST_STATEMENTS:
        with suppress(Misfit):
            whole = [fit("reduce", statements, set(), target.for_a_trial())]
    found = []
    for write, name in pairs:
        own_reads = [read for read in reads if read.tensor.name == name]
        only_there = all(read.op is Form.READ and read.args == write.subscripts for read in own_reads)
        if only_there or _runs_in_place(whole, write, name):
            found.append(Alias(write.target.name, name, _runs_in_place(problems, write, name)))
    return tuple(found)


def _runs_in_place(problems: Sequence[Problem | None], write: Statement, name: str) -> bool:
    def races(problem: Problem) -> bool:
        return any(problem.races(store, name) for store in problem.stores if store.target.name == write.target.name)

    return bool(problems) and not any(problem is None or races(problem) for problem in problems)
