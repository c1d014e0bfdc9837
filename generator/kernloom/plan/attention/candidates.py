"""Finds on the graph the statements that look like attention. `match.py` then says whether they are."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kernloom.language.kinds import Form, Reducer
from kernloom.language.tree import find
from kernloom.plan.graph import Graph

_MOST_STEPS = 4  # of statements that stand between the dot product and the softmax. Most are inlined


@dataclass(frozen=True)
class Candidate:
    core: frozenset[int]  # the dot product, the scores, their maximum and total, and the weighted sum
    nodes: frozenset[int]  # and all else that reads what never reaches memory


def _reducer(graph: Graph, node: int) -> Reducer | None:
    value = graph.statements[node].value
    return value.reducer if value.op is Form.REDUCE else None


def _has_more_axes(graph: Graph, node: int, other: int) -> bool:
    return graph.statements[node].target.rank > graph.statements[other].target.rank


def _reductions_behind(graph: Graph, nodes: Iterable[int], steps: int) -> list[int]:
    """The nearest ones, seen through pointwise statements."""
    behind = set(nodes)
    for _ in range(steps):
        behind |= {each for node in behind if not _reducer(graph, node) for each in graph.producers(node)}
    return [node for node in sorted(behind) if _reducer(graph, node)]


def _dot_under(graph: Graph, top: int, steps: int) -> int | None:
    """The sum with an element for each score. Others, such as the norms of the keys, are read from memory."""
    maximum = graph.statements[top].value
    scores = [read.tensor for read in find(Form.READ, maximum.body) if read.uses(*maximum.bound)]
    behind = _reductions_behind(graph, (graph.writer[tensor] for tensor in scores if tensor in graph.writer), steps)
    sums = [node for node in behind if _reducer(graph, node) is Reducer.SUM and _has_more_axes(graph, node, top)]
    return max(sums, key=lambda node: graph.statements[node].target.rank, default=None)


def _candidate(graph: Graph, dot: int, top: int, steps: int) -> Candidate | None:
    def further_scores(node: int) -> list[int]:
        return [
            each for each in graph.consumers(node) if not _reducer(graph, each) and _has_more_axes(graph, each, top)
        ]

    scores = {dot}
    for _ in range(steps):
        scores |= {each for node in scores for each in further_scores(node)}
    sums = {each for node in scores for each in graph.consumers(node) if _reducer(graph, each) is Reducer.SUM}
    sums = {node for node in sums if top in _reductions_behind(graph, graph.producers(node), steps)}
    totals = {node for node in sums if not _has_more_axes(graph, node, top)}
    if not totals or totals == sums:
        return None
    on_chip = {*scores, top, *totals}
    readers = {each for node in on_chip for each in graph.consumers(node)}
    return Candidate(frozenset(on_chip | sums), frozenset(on_chip | readers))


def candidates_in(graph: Graph, steps: int = _MOST_STEPS) -> Iterator[Candidate]:
    for top in range(len(graph.statements)):
        dot = _dot_under(graph, top, steps) if _reducer(graph, top) is Reducer.MAX else None
        if dot is not None and (candidate := _candidate(graph, dot, top, steps)):
            yield candidate
