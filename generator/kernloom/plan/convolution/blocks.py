"""Cuts a reduction after a convolution in two: small blocks, which a tile holds, and a reduction over those."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from kernloom.language import make
from kernloom.language.algebra import polynomial
from kernloom.language.kinds import Form, Op, Reducer
from kernloom.language.show import show
from kernloom.language.tree import Expr, Statement, Tensor, find, free_indices, replace_nodes, substitute
from kernloom.plan.convolution.passes import MOST_SUMS, window_along
from kernloom.plan.lowering import JOINS, scratch_statement
from kernloom.plan.model import Target
from kernloom.plan.variance import about_the_centre, squared_gap, value_and_centre

_LONGEST_BLOCK = 16
_LONGEST_OUTER_BLOCK = 4  # a tile that is long across its rows wastes MMAs on their rims


@dataclass(frozen=True)
class Cut:
    partials: list[Statement]  # pointwise, with each block's terms spelt out
    rest: Statement


@dataclass(frozen=True)
class _Term:
    """What a reduction's body makes of the sums, over one index for each of their axes."""

    value: Expr
    indices: tuple[Expr, ...]
    subscripts: tuple[Expr, ...]  # what the reduction has for each of them
    centre: Expr | None = None  # the body is the square of the value's distance from this
    top: Expr | None = None  # the body is the value's exponential, below this


@dataclass
class Cutter:
    """For the reductions over one convolution. Equal blocks are computed once, and alike ones share a pass."""

    sums: Tensor
    along_rows: int  # the axis of the sums that is a tile's last
    along_columns: int | None
    target: Target
    indices: dict[tuple[object, ...], Expr] = field(default_factory=dict)

    def cuts(self, statement: Statement) -> Iterator[Cut]:
        """The best first."""
        total = statement.value
        if total.reducer not in JOINS or not (term := self._term_of(total)):
            return
        per_term = len(self._reads(term.value))
        others = [axis for axis in reversed(range(self.sums.rank)) if axis not in (self.along_rows, self.along_columns)]
        for axis in (self.along_rows, self.along_columns, *others):
            longest = _LONGEST_OUTER_BLOCK if axis in others else _LONGEST_BLOCK
            for length in (n for n in range(min(longest, MOST_SUMS // per_term), 0, -1) if n > 1 or per_term > 1):
                if axis is not None and (cut := self._cut(statement, term, axis, length)):
                    yield cut

    def _reads(self, root: Expr) -> list[Expr]:
        return [read for read in find(Form.READ, root) if read.tensor == self.sums]

    def _index(self, axis: int, extent: Expr, role: str) -> Expr:
        if (axis, extent, role) not in self.indices:
            self.indices[axis, extent, role] = make.index(self.target.fresh_name(f"{role}{axis}"), extent)
        return self.indices[axis, extent, role]

    def _term_of(self, total: Expr) -> _Term | None:
        value, centre, top = total.body, None, None
        if total.reducer is Reducer.SUM and value.op is Op.EXP_BELOW and not self._reads(value.args[1]):
            value, top = value.args
        elif total.reducer is Reducer.SUM and (found := value_and_centre(value, self._reads)):
            value, centre = found
        reads, moved = self._reads(value), {}
        if not reads:  # they have gone to a statement of their own
            return None
        for axis, extent in enumerate(self.sums.shape):
            subscripts = [read.args[axis] for read in reads]
            if along := window_along(subscripts):
                moved[along[0]] = self._index(axis, along[0].extent, "at")
            elif len(set(subscripts)) == 1 and self.target.facts.within(subscripts[0], extent):
                moved[subscripts[0]] = self._index(axis, extent, "at")
        value = replace_nodes(value, moved)
        if len(moved) < self.sums.rank or set(free_indices(value)) != set(moved.values()):
            return None
        return _Term(value, tuple(moved.values()), tuple(moved), centre, top)

    def _cut(self, statement: Statement, term: _Term, axis: int, length: int) -> Cut | None:
        total, facts = statement.value, self.target.facts
        own, subscript = term.indices[axis], term.subscripts[axis]
        elsewhere = [*term.subscripts[:axis], *term.subscripts[axis + 1 :], *filter(None, (term.centre, term.top))]
        reduced = next((i for i in reversed(total.bound) if polynomial(subscript).terms.get((i,)) == 1), None)
        if not reduced or any(expr.uses(reduced) for expr in elsewhere):
            return None
        start = (polynomial(subscript) - polynomial(reduced)).expr()
        is_whole = facts.is_multiple(reduced.extent, length) and facts.is_multiple(start, length)
        if start.uses(reduced) or not (is_whole or (subscript is reduced and length & length - 1 == 0)):
            return None

        def blocks_in(extent: Expr) -> Expr:
            return make.apply(Op.FLOOR_DIVIDE, extent, length) if is_whole else make.ceil_divide(extent, length)

        block = self._index(axis, facts.simplify(blocks_in(own.extent)), f"by{length}_")
        looped = self._index(axis, facts.simplify(blocks_in(reduced.extent)), f"each{length}_")
        indices = [*term.indices[:axis], block, *term.indices[axis + 1 :]]
        subscripts = list(term.subscripts)
        subscripts[axis] = make.apply(Op.ADD, looped, make.apply(Op.FLOOR_DIVIDE, start, length))
        if axis == self.along_rows and self.along_columns is not None:  # so threads can take neighbouring channels
            indices.append(indices.pop(self.along_columns))
            subscripts.append(subscripts.pop(self.along_columns))
        partials: list[Statement] = []

        def stored(value: Expr, kind: str) -> Expr:
            name = self.target.fresh_name(f"{statement.target.name}_{kind}")
            partial = scratch_statement(name, tuple(indices), facts.simplify(value), statement)
            text = f"{show(make.read(partial.target, indices))}, for {length} terms of {statement.text}"
            partials.append(replace(partial, text=text))
            return make.read(partial.target, subscripts)

        terms = _Block(term.value, own, block, length, is_whole)
        body = _rest_of(total.reducer, term, terms, stored, lambda expr: substitute(expr, {block.name: looped}))
        bound = [looped if index is reduced else index for index in total.bound]
        bound.sort(key=subscripts[-1].uses)  # so that neighbouring terms lie side by side
        return Cut(partials, replace(statement, value=total.with_args((facts.simplify(body), *bound))))


@dataclass(frozen=True)
class _Block:
    value: Expr
    index: Expr
    block: Expr
    length: int
    is_whole: bool  # no block hangs over the end

    @property
    def _first(self) -> Expr:
        return make.apply(Op.MULTIPLY, self.length, self.block)

    @property
    def count(self) -> Expr:
        left = make.apply(Op.MIN, make.apply(Op.SUBTRACT, self.index.extent, self._first), self.length)
        return make.cast(make.const(self.length) if self.is_whole else left, self.value.dtype)

    def reduced(self, kind: Reducer, change: Callable[[Expr], Expr] = lambda term: term) -> Expr:
        places = [make.apply(Op.ADD, self._first, step) for step in range(self.length)]
        first, *others = (change(substitute(self.value, {self.index.name: place})) for place in places)
        total = first
        for place, term in zip(places[1:], others, strict=True):
            exists = make.TRUE if self.is_whole else make.apply(Op.LESS, place, self.index.extent)
            total = make.select(exists, make.apply(JOINS[kind], total, term), total)
        return total


def _rest_of(
    kind: Reducer, term: _Term, block: _Block, stored: Callable[[Expr, str], Expr], looped: Callable[[Expr], Expr]
) -> Expr:
    """The body of the reduction over the blocks. No block needs the centre or the top, which are known only later."""
    if term.top:
        top = block.reduced(Reducer.MAX)
        total = block.reduced(Reducer.SUM, lambda value: make.apply(Op.EXP_BELOW, value, top))
        return make.apply(Op.MULTIPLY, stored(total, "totals"), make.apply(Op.EXP_BELOW, stored(top, "tops"), term.top))
    if not term.centre:
        return stored(block.reduced(kind), "parts")
    total, count = block.reduced(Reducer.SUM), looped(block.count)
    mean = make.apply(Op.DIVIDE, total, block.count)
    # An infinite term is infinitely far from a finite centre, but its distance from the block's mean would be NaN.
    is_finite = make.apply(Op.LESS, make.apply(Op.ABS, mean), make.const(math.inf, mean.dtype))
    origin = make.select(is_finite, mean, make.const(0, mean.dtype))
    squares = stored(block.reduced(Reducer.SUM, lambda value: squared_gap(value, origin)), "squares")
    return about_the_centre(squares, stored(total, "parts"), count, term.centre)
