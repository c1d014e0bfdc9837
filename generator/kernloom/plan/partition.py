"""Cuts a kernel's lowered statements into launches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernloom.language import make
from kernloom.language.algebra import evaluate
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, Statement, Tensor, with_tensors
from kernloom.plan.attention.candidates import candidates_in
from kernloom.plan.converting import converts, pays_to_convert, with_conversions_inlined
from kernloom.plan.convolution.match import forward_convolution
from kernloom.plan.convolution.sinking import is_cheap_to_repeat, with_reducing_sinks
from kernloom.plan.costs import CLEAR_GAIN, Sizes, slowdown
from kernloom.plan.cuts import Cut, attentions_in, backward_candidates, cut_of, with_folds, with_groups
from kernloom.plan.families import Launch, fit
from kernloom.plan.graph import Graph
from kernloom.plan.matmul.menu import MatmulProblem
from kernloom.plan.model import Misfit, Target
from kernloom.plan.riders import with_riders
from kernloom.plan.scratch import reused, stored_by
from kernloom.plan.sharing import with_shared_values
from kernloom.plan.snapshots import racing, stale, with_late_updates, with_snapshots, with_staged_scatters
from kernloom.plan.staging import with_stored_operands
from kernloom.plan.unrolling import with_short_indices_unrolled


@dataclass(frozen=True)
class Shortcut:
    """Other launches, for the calls whose sizes meet two conditions."""

    launches: list[Launch]
    when: Expr = make.TRUE  # they are faster
    needs: Expr = make.TRUE  # they are right

    def is_taken_at(self, sizes: Sizes) -> bool:
        return bool(evaluate(self.when, sizes) and evaluate(self.needs, sizes))


@dataclass(frozen=True)
class Partition:
    launches: list[Launch]
    slow_attentions: list[tuple[list[Statement], Misfit]]  # that have its form, and that its kernels refuse
    shortcuts: Sequence[Shortcut] = ()  # a call takes the first that it can

    def launches_at(self, sizes: Sizes) -> list[Launch]:
        return next((each.launches for each in self.shortcuts if each.is_taken_at(sizes)), self.launches)


def partition(statements: Sequence[Statement], target: Target) -> Partition:
    graph = Graph(with_staged_scatters(statements, target))
    graph = Graph(with_snapshots(graph.statements, racing(graph.statements), target))
    usual = _partition(graph, target)
    repeats_a_convolution = any(
        launch.problem.family == "convolution" for each in usual.shortcuts for launch in each.launches
    )
    if target.is_plain or repeats_a_convolution:
        return usual
    if not (converted := target.arch.hopper and _converted(graph, replace(target, converts=True))):
        return replace(usual, shortcuts=[*usual.shortcuts, *_with_positive_divisors(graph, usual.launches, target)])
    pays, cut = converted
    if pays is make.TRUE and not target.has_schedules:
        return cut
    return replace(usual, shortcuts=[Shortcut(cut.launches, pays), *usual.shortcuts])


def _with_positive_divisors(graph: Graph, usual: list[Launch], target: Target) -> list[Shortcut]:
    """`N % G == 0` lets G be zero, which keeps a norm over groups from being one launch. No real call has that."""
    open_ones = [by for of, by in target.facts.multiples if by.op is Form.SIZE and not target.facts.divides(by, of)]
    if not open_ones or len(usual) < 2 or all(launch.problem.family != "reduce" for launch in usual):
        return []
    positive = make.conjunction(make.apply(Op.AT_MOST, 1, divisor) for divisor in open_ones)
    launches = _partition(graph, replace(target, facts=target.facts.in_branch(positive, True))).launches
    return [Shortcut(launches, needs=positive)] if len(launches) < len(usual) else []


def _converted(graph: Graph, target: Target) -> tuple[Expr, Partition] | None:
    """The launches in which products convert their narrow operands, with the sizes at which that pays."""
    statements = with_conversions_inlined(graph.statements, _cores(graph, target), target)
    if not any(converts(statement, target) for statement in statements):
        return None
    cut = _partition(Graph(statements), target)
    products = [launch.problem.matmul for launch in cut.launches if isinstance(launch.problem, MatmulProblem)]
    pays = target.facts.simplify(make.conjunction(pays_to_convert(product, target) for product in products))
    return (pays, cut) if any(product.is_converted for product in products) and pays is not make.FALSE else None


def _partition(graph: Graph, target: Target) -> Partition:
    # Attention is settled first, because its parts would pass for products and reductions. It may be one only once
    # the operands of the products after it are statements of their own.
    graph = Graph(with_stored_operands(graph.statements, _cores(graph, target), target))
    attentions, refused = attentions_in(graph, target)
    slow = [(graph.run_of(nodes), misfit) for nodes, misfit in refused if misfit.near_miss]
    taken = {statement.target for nodes in attentions for statement in graph.run_of(nodes)}
    statements = with_shared_values(with_stored_operands(graph.statements, taken, target), taken, target)
    statements = with_short_indices_unrolled(statements, taken, target)
    if not (totals := [s for s in statements if forward_convolution(s.value, target.for_a_trial())]):
        cut = _first_cut(_better(statements, with_late_updates(statements, target), 1 / CLEAR_GAIN, target), target)
        shortcuts = [*_with_sized_groups(cut, target), *_with_riders(cut, target)]
        return Partition(_finished(with_folds(cut, target), target), slow, shortcuts)
    storing = _better(statements, with_reducing_sinks(statements, False, target), 1, target)
    repeating = with_reducing_sinks(statements, True, target)
    if not (repeated := [s for s in totals if sum(other.value is s.value for other in repeating) > 1]):
        return Partition(_launches(storing, target), slow)
    is_cheap = make.conjunction(is_cheap_to_repeat(statement, target) for statement in repeated)
    if target.has_workloads or is_cheap.op is Form.CONST:
        return Partition(_launches(_better(storing, repeating, CLEAR_GAIN, target), target), slow)
    return Partition(_launches(storing, target), slow, [Shortcut(_launches(repeating, target), is_cheap)])


def _first_cut(statements: list[Statement], target: Target) -> Cut:
    while True:
        cut = cut_of(Graph(statements), [], target)
        if not (overwritten := stale(cut.launches)):
            return with_groups(cut, False, target)
        statements = with_snapshots(cut.graph.statements, overwritten, target)


def _launches(statements: list[Statement], target: Target) -> list[Launch]:
    return _finished(with_folds(_first_cut(statements, target), target), target)


def _with_sized_groups(cut: Cut, target: Target) -> list[Shortcut]:
    """For the calls whose groups of a product's columns have a size that its epilogue can reduce."""
    if (sized := with_groups(cut, True, target)) is cut:
        return []
    launches = _finished(with_folds(sized, target), target)
    products = [launch.problem for launch in launches if isinstance(launch.problem, MatmulProblem)]
    needs = make.conjunction([sized.needs, *(product.group_needs(target) for product in products)])
    return [Shortcut(launches, make.conjunction(product.fills_large_tiles(target) for product in products), needs)]


def _with_riders(cut: Cut, target: Target) -> list[Shortcut]:
    """For the calls that are large enough to gain by reading once what several launches would read."""
    if not (found := with_riders(cut, target)):
        return []
    launches, when = found
    return [Shortcut(_finished(launches, target), when)]


def _better(usual: list[Statement], leaner: list[Statement], allowed: float, target: Target) -> list[Statement]:
    """The one that stores less, unless it takes over `allowed` times as long."""

    def times_of(choice: list[Statement]) -> list[float]:
        return cut_of(Graph(choice), [], target.for_a_trial()).times(target)

    return leaner if leaner != usual and slowdown(times_of(leaner), times_of(usual)) <= allowed else usual


def _cores(graph: Graph, target: Target) -> set[Tensor]:
    cores = [*(candidate.core for candidate in candidates_in(graph)), *backward_candidates(graph, target)]
    return {graph.statements[node].target for core in cores for node in core}


def _finished(launches: list[Launch], target: Target) -> list[Launch]:
    """Fits each launch once more, with its scratch memory settled and with names that no trial has used up."""
    renamed = reused(launches)

    def with_new_names(statement: Statement) -> Statement:
        reading = statement.changed(lambda expr: with_tensors(expr, renamed))
        return replace(reading, target=renamed.get(statement.target, statement.target))

    finished = []
    for launch in launches:
        run = [with_new_names(statement) for statement in launch.run]
        updates = {store.target for store in launch.problem.stores}
        read_later = updates | {renamed.get(tensor, tensor) for tensor in stored_by(launch)}
        finished.append(replace(launch, run=run, problem=fit(launch.problem.family, run, read_later, target)))
    return finished
