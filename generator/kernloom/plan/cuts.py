"""One way to cut a graph into launches, and the moves that take reductions into the epilogues of its products."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from kernloom.language import make
from kernloom.language.kinds import Form
from kernloom.language.tree import Expr, Tensor
from kernloom.plan.attention.candidates import candidates_in
from kernloom.plan.attention_backward import candidates as backward
from kernloom.plan.attention_backward.menu import FAMILY as BACKWARD
from kernloom.plan.costs import CLEAR_GAIN, slowdown
from kernloom.plan.families import Launch
from kernloom.plan.graph import Graph, reads_of
from kernloom.plan.grouping import Grouping, fit_whole
from kernloom.plan.matmul.folding import folded
from kernloom.plan.matmul.groups import in_groups
from kernloom.plan.model import Misfit, Target
from kernloom.plan.scratch import stored_by
from kernloom.plan.snapshots import stale

_MOST_MOVES = 8  # of each kind. Each is weighed by grouping the whole kernel again


@dataclass(frozen=True)
class Cut:
    graph: Graph
    products: Sequence[set[Tensor]]  # the writers of each set must stay one launch
    launches: list[Launch]
    needs: Expr = make.TRUE  # of the sizes

    def times(self, target: Target) -> list[float]:
        return [sum(launch.work(sizes).microseconds for launch in self.launches) for sizes in target.sizes]

    def bytes(self, target: Target) -> float:
        return sum(launch.work(sizes).bytes for launch in self.launches for sizes in target.sizes)

    def stored_products(self, target: Target) -> Iterator[tuple[Tensor, set[Tensor]]]:
        """Each intermediate that is the only one that a product stores, with all that its launch computes."""
        products = [each for each in self.launches if each.problem.family == "matmul" and not target.is_plain]
        for launch in [each for each in products if len(stored_by(each)) == 1][:_MOST_MOVES]:
            yield stored_by(launch)[0], {statement.target for statement in launch.run}

    def with_product(self, graph: Graph, computed: set[Tensor], allowed: float, target: Target) -> "Cut":
        """Raises Misfit unless `computed` is one launch, and the whole takes under `allowed` times as long."""
        others = [each for each in self.products if each.isdisjoint(computed)]
        moved = cut_of(graph, [*others, computed], target)
        if stale(moved.launches) or slowdown(moved.times(target), self.times(target)) >= allowed:
            raise Misfit("that would be slower")
        return replace(moved, needs=self.needs)


def cut_of(graph: Graph, products: Sequence[set[Tensor]], target: Target) -> Cut:
    """Raises Misfit unless the writers of each set in `products` are one launch."""
    settled = attentions_in(graph, target)[0]
    for targets in products:
        nodes = frozenset(graph.writer[tensor] for tensor in targets if tensor in graph.writer)
        fit_whole("matmul", nodes, settled, graph, target)
        settled[nodes] = "matmul"
    return Cut(graph, products, Grouping(graph, settled, target).launches())


def with_groups(cut: Cut, sized: bool, target: Target) -> Cut:
    """Takes the reductions over small groups of columns. If `sized`, only a call knows whether they are small."""
    for tensor, own in list(cut.stored_products(target)):
        with suppress(Misfit):
            found = in_groups(cut.graph.statements[cut.graph.writer[tensor]], cut.graph.statements, target)
            if sized or (found.size.op is Form.CONST and found.needs is make.TRUE):
                moved = cut.with_product(Graph(found.statements), own | found.epilogue, CLEAR_GAIN, target)
                cut = replace(moved, needs=make.conjunction([cut.needs, found.needs]))
    return cut


def with_folds(cut: Cut, target: Target) -> list[Launch]:
    """A product that is stored to be reduced takes the first step of that, unless it would then be slower."""
    for tensor, own in list(cut.stored_products(target)):
        graph = cut.graph
        readers = [each for each in graph.run_of(graph.readers[tensor]) if each.target not in own]
        others = {read for each in readers if each.value.bound for read in reads_of(each)} - {tensor}
        if target.is_backward and any(other.shape == tensor.shape for other in others):
            continue  # a gradient is stored all the same, and the epilogue would wait for the other's tiles
        with suppress(Misfit):
            found = folded(graph.statements[graph.writer[tensor]], readers, target)
            statements = [new for old in graph.statements for new in found.replacements.get(old.target, [old])]
            computed = own | {fold.target for fold in found.folds}
            moved = cut.with_product(Graph(statements + found.folds), computed, 1, target)
            # Its arithmetic is cheaper in a launch of its own, so a fold must save reading.
            cut = moved if moved.bytes(target) < cut.bytes(target) else cut
    return cut.launches


def backward_candidates(graph: Graph, target: Target) -> list[frozenset[int]]:
    """An author's single dot product is seldom a gradient, and may have too few rows for this family."""
    found = backward.candidates_in(graph.statements, 1 if target.is_backward else 2)
    return [frozenset(graph.writer[statement.target] for statement in each.statements) for each in found]


def attentions_in(
    graph: Graph, target: Target
) -> tuple[dict[frozenset[int], str], list[tuple[frozenset[int], Misfit]]]:
    """The nodes of each attention, forward or backward, with its family; and those that only look like one."""
    taken: dict[frozenset[int], str] = {}
    refused = []
    candidates = {candidate.nodes: "attention" for candidate in candidates_in(graph)}
    for nodes, family in (candidates | dict.fromkeys(backward_candidates(graph, target), BACKWARD)).items():
        try:
            fit_whole(family, nodes, taken, graph, target)
            taken[nodes] = family
        except Misfit as misfit:
            refused.append((nodes, misfit))
    return taken, refused
