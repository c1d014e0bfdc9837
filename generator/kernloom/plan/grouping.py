"""Joins the nodes of the graph into launches, wherever a family takes them and the estimate is not clearly worse."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from kernloom.language.kinds import Form, Op
from kernloom.language.tree import find
from kernloom.plan.convolution.match import forward_convolution
from kernloom.plan.costs import CLEAR_GAIN, MOST_INSTRUCTIONS, slowdown
from kernloom.plan.families import HEAVIEST_FIRST, Launch, fit
from kernloom.plan.fusion import tensors_read
from kernloom.plan.graph import Graph, in_order, reached
from kernloom.plan.model import Misfit, Target
from kernloom.plan.products import quiet_product_of

# These two keep the time to plan in proportion to the spec.
MOST_STATEMENTS = 32
_MOST_NEIGHBOURS = 4
_LONG_CHAIN = 100  # instructions for an element. With fewer, a store and a load would cost more than they save
_OWN_FAMILIES: dict[Form | Op, str] = {
    Form.LOOP: "ranges",
    Form.SCAN: "scan",
    Form.SORT: "sort",
    Form.RECURRENCE: "recurrence",
}


@dataclass(frozen=True, eq=False)
class _Group:
    nodes: frozenset[int]
    launch: Launch
    microseconds: tuple[float, ...]  # at each of the planning sizes
    size: float

    @property
    def family(self) -> str:
        return self.launch.problem.family


def _total(groups: Iterable[_Group]) -> list[float]:
    return [sum(times) for times in zip(*(group.microseconds for group in groups), strict=True)]


class Grouping:
    """Each node is in one group, and no group waits for itself."""

    def __init__(self, graph: Graph, settled: Mapping[frozenset[int], str], target: Target) -> None:
        """`settled` gives the family of each set of nodes that `fit_whole` has taken."""
        self.graph, self.target = graph, target
        self.group_of: dict[int, _Group] = {}
        self.trials: dict[frozenset[int], _Group | Misfit] = {}
        for nodes, family in settled.items():
            self._adopt(self._fitted(family, nodes))
        for node in range(len(graph.statements)):
            if node not in self.group_of:
                self._adopt(self._alone(node))

    def launches(self) -> list[Launch]:
        """Producers and consumers join first, since a launch shared with a mere neighbour could keep them apart."""
        for with_neighbours in (False, True):
            for node in range(len(self.graph.statements)):
                while joined := self._best_join(node, with_neighbours):
                    self._adopt(joined)
        groups = self._in_order()
        if len(groups) > 2 and isinstance(whole := self._joined(groups), _Group):
            self._adopt(whole)  # though no two of its parts fit by themselves
        for group in self._in_order():
            self._split(group)
        groups = self._in_order()
        return [replace(group.launch, not_fused=self._why_apart(group, groups)) for group in groups]

    def _adopt(self, group: _Group) -> None:
        self.group_of |= dict.fromkeys(group.nodes, group)

    def _fitted(self, family: str, nodes: frozenset[int]) -> _Group:
        run = self.graph.run_of(nodes)
        launch = Launch(run, fit(family, run, self.graph.read_outside(nodes), self.target.for_a_trial()))
        microseconds = tuple(launch.work(sizes).microseconds for sizes in self.target.sizes)
        return _Group(nodes, launch, microseconds, launch.code_size)

    def _alone(self, node: int) -> _Group:
        value, nodes = self.graph.statements[node].value, frozenset([node])
        if value.op is Form.RECURRENCE:
            with suppress(Misfit):
                return self._fitted("scan", nodes)
        if value.op in _OWN_FAMILIES:
            return self._fitted(_OWN_FAMILIES[value.op], nodes)
        if self.graph.statements[node].slices or forward_convolution(value, self.target.for_a_trial()):
            with suppress(Misfit):
                return self._fitted("convolution", nodes)
        if quiet_product_of(value, self.target):
            with suppress(Misfit):  # `notices.py` tells the author why
                return self._fitted("matmul", nodes)
        return self._on_ordinary_cores(nodes)

    def _on_ordinary_cores(self, nodes: frozenset[int]) -> _Group:
        reduces = any(statement.value.op is Form.REDUCE for statement in self.graph.run_of(nodes))
        return self._fitted("reduce" if reduces else "map", nodes)

    def _needs(self, group: _Group) -> list[_Group]:
        earlier = (self.group_of[each] for node in sorted(group.nodes) for each in self.graph.needs[node])
        return [other for other in dict.fromkeys(earlier) if other is not group]

    def _neighbours(self, node: int) -> list[_Group]:
        """The groups of the last few statements, and of the last few that read the same tensors."""
        nodes = list(range(node))[-_MOST_NEIGHBOURS:]
        for tensor in self.graph.reads[node]:
            readers = self.graph.readers[tensor]
            nodes += readers[: readers.index(node)][-_MOST_NEIGHBOURS:]
        return [self.group_of[each] for each in nodes]

    def _best_join(self, node: int, with_neighbours: bool) -> _Group | None:
        group = self.group_of[node]
        others = [self.group_of[each] for each in self.graph.needs[node]]
        others += self._neighbours(node) if with_neighbours else []
        savings: dict[_Group, float] = {}
        for other in dict.fromkeys(others):
            if other is not group and isinstance(joined := self._joined([other, group]), _Group):
                savings[joined] = sum(other.microseconds) + sum(group.microseconds) - sum(joined.microseconds)
        return max(savings, key=savings.__getitem__, default=None)

    def _joined(self, parts: list[_Group]) -> _Group | Misfit:
        nodes = frozenset().union(*(part.nodes for part in parts))
        if len(nodes) > MOST_STATEMENTS:
            return Misfit(f"one launch takes up to {MOST_STATEMENTS} statements")
        if nodes not in self.trials:
            try:
                self.trials[nodes] = self._fitted(min((p.family for p in parts), key=HEAVIEST_FIRST.index), nodes)
            except Misfit as misfit:
                self.trials[nodes] = misfit
        joined = self.trials[nodes]
        if isinstance(joined, Misfit):
            return joined
        reason = self._objection(joined, parts)
        return Misfit(reason) if reason else joined

    def _objection(self, joined: _Group, parts: list[_Group]) -> str | None:
        if (ratio := slowdown(joined.microseconds, _total(parts))) > CLEAR_GAIN:
            waste = "have a long epilogue" if joined.family == "matmul" else "compute values many times over"
            return f"one launch would {waste}, and take {ratio:,.1f} times as long"
        if joined.size > MOST_INSTRUCTIONS and joined.size > 1.1 * max(part.size for part in parts):
            return "one launch would take too long to compile"
        if joined.family == "attention" and self._feeds_attention(parts):
            return "attention takes only an elementwise epilogue"
        if joined.family == "matmul" and any(self._only_strays_into(part, parts) for part in parts):
            return "a product's epilogue would wait for reads that it does not need"
        between = [other for part in parts for other in self._needs(part) if other not in parts]
        if any(other in parts for other in reached(between, self._needs)):
            return "another launch must run between them"
        return None

    def _only_strays_into(self, part: _Group, parts: list[_Group]) -> bool:
        """It is a map that needs nothing of the others, and is faster alone."""
        if part.family != "map" or any(other in parts for other in self._needs(part)):
            return False
        is_needed = any(part in self._needs(other) for other in parts)
        reads = find(Form.READ, *(store.value for store in part.launch.problem.stores))
        shifts = any(at.op is not Form.INDEX and at.free for read in reads for at in read.args)
        is_shared = tensors_read(part.launch.run) <= tensors_read(
            s for p in parts if p is not part for s in p.launch.run
        )
        return not is_needed and (shifts or (self.target.is_backward and not is_shared))

    def _split(self, group: _Group) -> None:
        """Each step of a long chain may have looked cheap, while each pass now computes the chain again."""
        if group.family not in ("map", "reduce") or group.size < _LONG_CHAIN:
            return
        nodes, cuts = sorted(group.nodes), []
        for count, node in enumerate(nodes[:-1], 1):
            if self.graph.statements[node].value.op is not Form.REDUCE:
                with suppress(Misfit):
                    cuts.append([self._on_ordinary_cores(frozenset(half)) for half in (nodes[:count], nodes[count:])])
        halves = min(cuts, key=lambda halves: sum(_total(halves)), default=[group])
        if slowdown(group.microseconds, _total(halves)) > CLEAR_GAIN:
            for half in halves:
                self._adopt(half)
                self._split(half)

    def _feeds_attention(self, parts: list[_Group]) -> bool:
        attention = frozenset().union(*(part.nodes for part in parts if part.family == "attention"))
        sums = [node for node in attention if self.graph.statements[node].value.op is Form.REDUCE]
        sources = {self.group_of[each] for node in sums for each in self.graph.producers(node)}
        return any(part in sources and part.family != "attention" for part in parts)

    def _in_order(self) -> list[_Group]:
        groups = sorted(set(self.group_of.values()), key=lambda group: min(group.nodes))
        position = {group: number for number, group in enumerate(groups)}
        return [groups[n] for n in in_order([[position[other] for other in self._needs(group)] for group in groups])]

    def _why_apart(self, group: _Group, groups: list[_Group]) -> str | None:
        """From its first reader, or else from the launch after it."""
        readers = [each for node in group.nodes for each in self.graph.consumers(node) if each not in group.nodes]
        following = [self.group_of[min(readers)]] if readers else groups[groups.index(group) + 1 :][:1]
        if not following:
            return None
        joined = self._joined([group, *following])
        return str(joined) if isinstance(joined, Misfit) else "they share no value"


def fit_whole(
    family: str, nodes: frozenset[int], taken: Iterable[frozenset[int]], graph: Graph, target: Target
) -> None:
    """Raises Misfit unless the nodes are one launch of the family, beside those that are `taken`."""
    fit(family, graph.run_of(nodes), graph.read_outside(nodes), target.for_a_trial())
    launch_of = {node: launch for launch in taken for node in launch}

    def needs(node: int) -> list[int]:
        return [each for member in launch_of.get(node, [node]) for each in graph.needs[member]]

    between = [each for node in nodes for each in graph.needs[node] if each not in nodes]
    if not nodes.isdisjoint(launch_of) or not nodes.isdisjoint(reached(between, needs)):
        raise Misfit("what reads its maximum or its total also needs a launch that follows it", near_miss=True)
