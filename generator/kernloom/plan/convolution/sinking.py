"""Moves the reductions that follow a convolution into its launch, as far as a tile can take them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from kernloom.language import make
from kernloom.language.kinds import HALF_BOUND, Form, Op
from kernloom.language.tree import Expr, Statement, Tensor, find, rewrite, with_tensors, without_dead
from kernloom.plan.convolution.blocks import Cutter
from kernloom.plan.convolution.match import Layer, forward_convolution, match
from kernloom.plan.families import fit
from kernloom.plan.graph import reads_of
from kernloom.plan.lowering import inlined
from kernloom.plan.model import Misfit, Target
from kernloom.plan.sharing import with_own_statements
from kernloom.spec.model import Role

# Terms of a sum that take about as long as its 4 bytes take to be written and read again, on the tensor cores and off.
_MOST_REPEATED_TERMS, _MOST_REPEATED_TAPS = 96, 16
_MOST_REPEATED_WINDOW = 4
_NARROWEST_TILE = 32  # fewer output channels take as long


def is_cheap_to_repeat(total: Statement, target: Target) -> Expr:
    """A condition on the sizes of a convolution."""
    layer = match([total], {total.target}, target.for_a_trial())
    slides = [axis.slide for axis in layer.image.axes]
    taps, phases = make.product(s.tap.extent for s in slides), make.product(s.phases for s in slides)
    if layer.convolution.is_depthwise:
        return make.apply(Op.AT_MOST, taps, make.apply(Op.MULTIPLY, _MOST_REPEATED_TAPS, phases))
    cells = make.apply(Op.MULTIPLY, taps, make.ceil_divide(layer.image.channel.extent, 8))
    columns = make.apply(Op.MIN, layer.space.column.extent, _NARROWEST_TILE)
    worth = make.product([make.const(_MOST_REPEATED_TERMS // 8), phases, columns])
    return make.apply(Op.AT_MOST, make.apply(Op.MULTIPLY, _NARROWEST_TILE, cells), worth)


def with_reducing_sinks(statements: Sequence[Statement], repeats: bool, target: Target) -> list[Statement]:
    """With `repeats`, what needs both the sums and a reduction over them computes the sums again."""
    result = list(statements)
    for total in statements:
        if forward_convolution(total.value, target.for_a_trial()):
            position = next((n for n, each in enumerate(result) if each.target == total.target), len(result))
            try:
                layer = match(result[position : position + 1], {total.target}, target.for_a_trial())
            except Misfit:
                continue
            sinking = _Sinking(layer, repeats, result[position + 1 :], target)
            if repeats and sinking.stores_sums:
                sinking = _Sinking(layer, False, result[position + 1 :], target)
            result = without_dead([*result[:position], *sinking.statements])
    return result


class _Sinking:
    """A round is one launch of the convolution."""

    def __init__(self, layer: Layer, repeats: bool, following: Sequence[Statement], target: Target) -> None:
        self.total, self.repeats, self.target = layer.total, repeats, target
        self.statements = [self.total]
        self.rounds = [[self.total]]
        self.ready = {self.total.target: 1}  # after how many rounds a tensor is in memory
        self.definitions: dict[Tensor, Statement] = {}  # of what a tile can compute, in terms of the sums
        self.made: dict[tuple[Expr, tuple[Expr, ...]], Tensor] = {}
        axes = {index: axis for axis, index in enumerate(self.total.indices)}
        along_rows = axes.get(layer.space.positions[-1], self.total.target.rank - 1)
        self.cutter = Cutter(self.total.target, along_rows, axes.get(layer.space.column), target)
        self.stores_sums = False  # for a statement that no tile can take
        for statement in following:
            self._add(statement)

    def _add(self, statement: Statement) -> None:
        expanded = statement.changed(lambda expr: self.target.facts.simplify(rewrite(expr, self._expanded)))
        is_reduction, is_result = statement.value.op is Form.REDUCE, statement.target.role is not Role.INTERMEDIATE
        if self.total.target not in reads_of(expanded) or statement.value.op in HALF_BOUND:
            return self._keep(statement)
        if self.repeats and self._round_of(expanded) and (is_reduction or is_result):
            # A pass shares no work among positions, so a norm's factors are worked out before it.
            *shared, expanded = with_own_statements(expanded, self.target)
            expanded = self._reading(expanded, shared, self._keep)
        if not is_reduction and self._fits([expanded], self.repeats):
            if not is_result:
                self.definitions[statement.target] = expanded
            return self._take(expanded if self.repeats else statement, joins=is_result)
        cuts = self.cutter.cuts(expanded) if is_reduction else ()
        if cut := next((cut for cut in cuts if self._fits(cut.partials, may_repeat=False)), None):
            return self._keep(self._reading(cut.rest, cut.partials, self._take))
        self.stores_sums = True
        return self._keep(statement)

    def _reading(self, reader: Statement, sources: list[Statement], add: Callable[[Statement], None]) -> Statement:
        """Adds those of its sources that no earlier statement has asked for."""
        known = {}
        for source in sources:
            known[source.target] = self.made.setdefault((source.value, source.indices), source.target)
            if known[source.target] == source.target:
                add(source)
        return reader.changed(lambda expr: with_tensors(expr, known))

    def _expanded(self, expr: Expr) -> Expr:
        is_defined = expr.op is Form.READ and expr.tensor in self.definitions
        return inlined(self.definitions[expr.tensor], expr.args, self.target.facts) if is_defined else expr

    def _round_of(self, statement: Statement) -> int:
        others = (tensor for tensor in reads_of(statement) if tensor != self.total.target)
        return max((self.ready.get(tensor, 0) for tensor in others), default=0)

    def _sums_in(self, statement: Statement) -> int:
        return sum(read.tensor == self.total.target for read in find(Form.READ, statement.value))

    def _fits(self, statements: list[Statement], may_repeat: bool) -> bool:
        """Beside what their round holds already."""
        number = max(map(self._round_of, statements))
        # Over wider windows, a pass takes longer than the sums take to be stored.
        if number and (not may_repeat or max(map(self._sums_in, statements)) > _MOST_REPEATED_WINDOW):
            return False
        earlier = self.rounds[number][1:] if number < len(self.rounds) else []
        run = [self.total, *earlier, *statements]
        try:
            fit("convolution", run, {each.target for each in run[1:]}, self.target.for_a_trial())
        except Misfit:
            return False
        return True

    def _keep(self, statement: Statement) -> None:
        self.statements.append(statement)
        self.ready[statement.target] = max((self.ready.get(tensor, 0) for tensor in reads_of(statement)), default=0)

    def _take(self, statement: Statement, joins: bool = True) -> None:
        """An intermediate `joins` no round, since it is seldom stored."""
        number = self._round_of(statement) if self.repeats else 0
        while number >= len(self.rounds):
            again = replace(self.total.target, name=self.target.fresh_name(f"{self.total.target.name}_again"))
            self.rounds.append([replace(self.total, target=again)])
            self.statements += self.rounds[-1]
        if joins:
            self.rounds[number].append(statement)
        own_sums = {self.total.target: self.rounds[number][0].target}
        self.statements.append(statement.changed(lambda expr: with_tensors(expr, own_sums)))
        self.ready[statement.target] = number + 1
