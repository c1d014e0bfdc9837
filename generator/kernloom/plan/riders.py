"""Moves statements into a launch that reads their data anyway, though it runs over it in another direction."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from kernloom.language import make
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, Statement, Tensor, node
from kernloom.plan.costs import CLEAR_GAIN, slowdown
from kernloom.plan.cuts import Cut
from kernloom.plan.families import Launch
from kernloom.plan.fusion import tensors_read
from kernloom.plan.graph import Graph, reads_of
from kernloom.plan.grouping import Grouping, fit_whole
from kernloom.plan.lowering import scratch_statement
from kernloom.plan.map.problem import MapProblem
from kernloom.plan.map.riders import fills_tiles, tiles_of
from kernloom.plan.map.tiles import crossing_reads
from kernloom.plan.model import Misfit, Target
from kernloom.plan.reduce.problem import ReduceProblem
from kernloom.plan.reduce.riders import teams_for
from kernloom.plan.snapshots import stale

_LEAST_ELEMENTS = 1 << 22  # with fewer, L2 serves the second reading
_MOST_LAUNCHES, _MOST_CANDIDATES = 8, 8  # the kernel's other launches are compiled twice


def with_riders(cut: Cut, target: Target) -> tuple[list[Launch], Expr] | None:
    """The launches, and the sizes at which they are faster than the cut's own."""
    families = {launch.problem.family for launch in cut.launches}
    if not 1 < len(cut.launches) <= _MOST_LAUNCHES or not families <= {"map", "reduce"} or target.is_plain:
        return None
    for host in cut.launches:
        if isinstance(host.problem, ReduceProblem):
            indices, when = (*host.problem.rows, *host.problem.columns), make.TRUE
            parts = teams_for(host.problem, target.facts)
        elif isinstance(host.problem, MapProblem) and crossing_reads(host.problem.stores, host.problem.indices):
            indices, when = host.problem.indices, fills_tiles(host.problem)
            parts = tiles_of(host.problem, target.facts)
        else:
            continue
        if (moved := _into(host, parts, cut, target)) and _is_faster(moved, cut, target):
            is_large = make.apply(Op.AT_MOST, _LEAST_ELEMENTS, target.facts.count(indices))
            when = make.conjunction([when, is_large])
            return None if when is make.FALSE else (moved.launches, when)
    return None


def _is_faster(moved: Cut, usual: Cut, target: Target) -> bool:
    saves_reading = CLEAR_GAIN * moved.bytes(target) < usual.bytes(target)
    return saves_reading and slowdown(moved.times(target), usual.times(target)) < 1 and not stale(moved.launches)


def _into(host: Launch, parts: Expr, cut: Cut, target: Target) -> Cut | None:
    own, read = {statement.target for statement in host.run}, tensors_read(host.run)
    others = [each for each in cut.graph.statements if each.target not in own and not read.isdisjoint(reads_of(each))]
    family, moves, found = host.problem.family, dict[Tensor, list[Statement]](), None
    for statement in others[:_MOST_CANDIDATES]:
        with suppress(Misfit):
            trial = moves | {statement.target: _as_rider(statement, parts, target)}
            graph, nodes = _moved(cut.graph.statements, trial, own)
            fit_whole(family, nodes, [], graph, target)
            moves, found = trial, (graph, nodes)
    return found and Cut(found[0], [], Grouping(found[0], {found[1]: family}, target).launches())


def _moved(
    statements: Sequence[Statement], moves: Mapping[Tensor, list[Statement]], hosts: set[Tensor]
) -> tuple[Graph, frozenset[int]]:
    graph = Graph([new for old in statements for new in moves.get(old.target, [old])])
    return graph, frozenset(n for n, each in enumerate(graph.statements) if each.rides or each.target in hosts)


def _as_rider(statement: Statement, parts: Expr, target: Target) -> list[Statement]:
    """A reduction rides in parts, which a further statement joins."""
    total = statement.value
    if total.op is not Form.REDUCE:
        return [replace(statement, rides=True)]
    if total.reducer.gives_index:
        raise Misfit("the parts of an index cannot be joined")
    part = make.index(target.fresh_name("part"), parts)
    name = target.fresh_name(f"{statement.target.name}_parts")
    partial = replace(scratch_statement(name, (part, *statement.indices), total, statement), rides=True)
    joined = node(Form.REDUCE, total.dtype, make.read(partial.target, partial.indices), part, value=total.reducer)
    return [partial, replace(statement, value=joined)]
