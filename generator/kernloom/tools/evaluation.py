"""Evaluates expressions with NumPy, in f64, over a box of index values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, assert_never

import numpy as np

from kernloom.hardware.dtypes import F32, DType
from kernloom.language import make
from kernloom.language.builtins import BUILTINS
from kernloom.language.kinds import Form, Op, Reducer
from kernloom.language.tree import Expr, Statement, find, free_indices, node, walk
from kernloom.tools import slack as rules
from kernloom.tools.numbers import Array, converted, epsilon, exact_type
from kernloom.tools.pieces import Box
from kernloom.tools.slack import Value, distance, with_rounding
from kernloom.tools.spaces import extent_of, whole_indices
from kernloom.tools.summation import Allowances, Summation
from kernloom.tools.sweeps import in_order, neutral, scanned


@dataclass(frozen=True, eq=False)
class Deferred:
    """An intermediate that is too large to keep. Each reader evaluates the part that it needs."""

    statement: Statement
    tensors: Mapping[str, "Value | Deferred"]  # as they were at the statement


@dataclass(frozen=True)
class _State:
    """A recurrence's result as of the step before, with an axis for each of its indices."""

    recurrence: Expr
    value: Value
    reordered: frozenset[Expr]  # the arithmetic that a parallel scan may do in another order


class RangeTooLong(MemoryError):
    """A range from data has more terms than NumPy can be given."""


_OWN_LOOPS = (Form.REDUCE, Form.INDEX, Form.LOOP, Form.RECURRENCE)
_MOST_TERMS = 1 << 25
_LARGEST_REORDERED = 1e25  # past this, the product of some scales may overflow though the state does not

Parts = dict[tuple[Deferred, tuple[range, ...]], Value]


def longest_of(counts: Value, ranges: int) -> int:
    longest = int(np.max(counts.exact, initial=0))
    if longest * max(ranges, 1) > _MOST_TERMS:
        raise RangeTooLong(f"a range has {longest:,} terms")
    return longest


def positions(shape: Sequence[int], subscripts: Sequence[Array], space: Sequence[int]) -> tuple[Array, Array]:
    """Flat positions in a tensor of this shape, and whether each is inside it."""
    flat, inside = np.zeros(space, np.int64), np.ones(space, bool)
    for subscript, extent in zip(subscripts, shape, strict=True):
        flat, inside = flat * extent + subscript, inside & (subscript >= 0) & (subscript < extent)
    return np.where(inside, flat, 0), np.asarray(inside)


class Evaluation:
    def __init__(
        self,
        tensors: Mapping[str, Value | Deferred],
        sizes: Mapping[str, int],
        allowances: Allowances,
        box: Box,
        parts: Parts | None = None,
    ) -> None:
        self.tensors, self.sizes, self.allowances, self.box = tensors, sizes, allowances, box
        self.parts = {} if parts is None else parts
        self.axes: list[str] = []
        self.memo: dict[Expr, Value] = {}
        self.state: _State | None = None  # within a step of a recurrence

    def over(self, indices: Sequence[Expr], *roots: Expr) -> list[Value]:
        """The expressions' values, with one axis for each of the indices."""
        self.axes = list(dict.fromkeys(index.name for index in (*indices, *find(Form.INDEX, *roots))))
        shape = [len(self._range(index)) for index in indices]
        spare = (1,) * (len(self.axes) - len(indices))

        def spread(array: Any) -> Array:
            return np.broadcast_to(array, (*shape, *spare)).reshape(shape)

        with np.errstate(all="ignore"):
            return [Value(spread(value.exact), spread(value.slack)) for value in map(self._value, roots)]

    def _range(self, index: Expr) -> range:
        return self.box[index] if index in self.box else range(extent_of(index, self.sizes))

    def _value(self, root: Expr) -> Value:
        for expr in walk(root, skip=lambda e: e in self.memo or e.op in _OWN_LOOPS):
            if expr not in self.memo:
                self.memo[expr] = self._node(expr)
        return self.memo[root]

    def _number(self, number: Any, dtype: DType) -> Value:
        return Value(converted(np.array(number, exact_type(dtype)).reshape([1] * len(self.axes)), dtype))

    def _stored(self, name: str) -> Value:
        tensor = self.tensors[name]
        return self._part(tensor, {})[0] if isinstance(tensor, Deferred) else tensor

    def _node(self, expr: Expr) -> Value:
        args = [] if expr.op in _OWN_LOOPS else [self.memo[arg] for arg in expr.args]
        match expr.op:
            case Form.CONST:
                return self._number(expr.number, expr.dtype)
            case Form.SIZE:
                return self._number(self.sizes[expr.name], expr.dtype)
            case Form.SCALAR:
                return self._number(self._stored(expr.name).exact, expr.dtype)
            case Form.INDEX:
                values = self._range(expr)
                shape = [len(values) if name == expr.name else 1 for name in self.axes]
                return Value(np.arange(values.start, values.stop).reshape(shape))
            case Form.REDUCE:
                return self._reduce(expr)
            case Form.READ:
                return self._read(expr, args)
            case Form.SEGMENT:
                ends = self._stored(expr.tensor.name)
                doubt = np.inf if not ends.is_certain else np.where(args[0].slack > 0, np.inf, 0)
                return Value(np.searchsorted(np.sort(ends.exact.astype(np.int64)), args[0].exact, "right"), doubt)
            case Form.CAST:
                return rules.convert(args[0], expr.cast_to)
            case Form.BITCAST:
                return rules.bitcast(args[0], *expr.bitcast_types)
            case Form.SELECT:
                return _selected(*args)
            case Form.SOFTMAX:
                scores = self._whole(args[0], expr.args[1:])
                if expr.value is Op.LOG:
                    return rules.log_softmax(*scores, expr.dtype)
                return rules.softmax(*scores, expr.dtype)[0]
            case Form.SCAN | Form.SORT:
                return self._sweep(expr, args[0])
            case Form.LOOP:
                return self._loop(expr)
            case Form.RECURRENCE:
                return self._recurrence(expr)
            case Form.PREVIOUS:
                return self._previous(expr, args)
            case Op():
                return self._builtin(expr, args)
            case Form.GROUP | Form.VARIABLE | Form.VECTOR | Form.LANE:
                raise AssertionError(f"the reference evaluates what the author wrote, which holds no {expr.op}")
            case _:
                assert_never(expr.op)

    def _part(self, tensor: Deferred, box: Box) -> tuple[Value, list[int]]:
        """At least this box of it, and the subscripts that the part starts at."""
        statement = tensor.statement
        box = {index: values for index, values in box.items() if index not in whole_indices(statement)}
        inner = Evaluation(tensor.tensors, self.sizes, self.allowances, box, self.parts)
        ranges = tuple(map(inner._range, statement.indices))
        if (tensor, ranges) not in self.parts:
            self.parts[tensor, ranges] = inner.over(statement.indices, statement.value)[0]
        return self.parts[tensor, ranges], [values.start for values in ranges]

    def _read(self, expr: Expr, subscripts: list[Value]) -> Value:
        tensor, at = self.tensors[expr.tensor.name], [subscript.exact for subscript in subscripts]
        if isinstance(tensor, Deferred):
            box = {
                index: _span(values, extent_of(index, self.sizes))
                for index, values in zip(tensor.statement.indices, at, strict=True)
            }
            tensor, starts = self._part(tensor, box)
            at = [values - start for values, start in zip(at, starts, strict=True)]
        if (view := self._as_view(expr, tensor, at)) is not None:
            return view
        return self._gathered(expr, tensor, at, subscripts)

    def _gathered(self, expr: Expr, tensor: Value, at: list[Array], subscripts: list[Value]) -> Value:
        inside, clipped = np.ones([1] * len(self.axes), bool), []
        for values, extent in zip(at, tensor.exact.shape, strict=True):
            fits = (values >= 0) & (values < extent)
            inside = inside if fits.all() else inside & fits
            clipped.append(np.where(fits, values, 0))
        shape = np.broadcast_shapes(inside.shape, *(values.shape for values in at))

        def gathered(array: Any, dtype: Any) -> Array:
            if not tensor.exact.size:
                return np.zeros(shape, dtype)
            found = np.asarray(np.broadcast_to(array, tensor.exact.shape)[tuple(clipped)], dtype).reshape(shape)
            return found if inside.all() else np.where(inside, found, np.zeros((), dtype))

        slack = 0.0 if tensor.is_certain else gathered(tensor.slack, float)
        for subscript in (s for s in subscripts if not s.is_certain):
            slack = np.where(subscript.slack > 0, np.inf, slack)
        return Value(gathered(tensor.exact, exact_type(expr.dtype)), slack)

    def _as_view(self, read: Expr, tensor: Value, at: list[Array]) -> Value | None:
        """A read with distinct lone indices that stay inside needs no gather."""
        if len({arg for arg in read.args if arg.op is Form.INDEX}) < len(at) or not all(values.size for values in at):
            return None
        if any(values.flat[-1] >= extent for values, extent in zip(at, tensor.exact.shape, strict=True)):
            return None
        cuts: Any = (*(slice(values.flat[0], values.flat[-1] + 1) for values in at), ...)
        order = np.argsort([self.axes.index(index.name) for index in read.args])
        shape = np.broadcast_shapes([1] * len(self.axes), *(values.shape for values in at))

        def part(array: Any, dtype: Any) -> Array:
            cut = np.broadcast_to(array, tensor.exact.shape)[cuts]
            return np.asarray(cut.transpose(order), dtype).reshape(shape)

        slack = 0.0 if tensor.is_certain else part(tensor.slack, float)
        return Value(part(tensor.exact, exact_type(read.dtype)), slack)

    def _builtin(self, expr: Expr, args: list[Value]) -> Value:
        row, allowed = BUILTINS[expr.builtin], self.allowances
        error = 2 * row.ulps * epsilon(expr.dtype)
        if row.approximate and allowed.fast_math and expr.dtype is F32:
            error = 4 * error if expr.op in (Op.DIVIDE, Op.SQRT) else 2.0**-16
            error = 2.0**-10 if expr.op is Op.TANH and allowed.attention else error
        value = rules.applied(row, args, expr.dtype, error)
        if self.state and expr in self.state.reordered:
            size = sum(rules.finite_size(arg.exact) for arg in args) if expr.op in (Op.ADD, Op.SUBTRACT) else 0
            is_open = np.abs(value.exact) > _LARGEST_REORDERED
            slack = value.slack + 4 * epsilon(expr.dtype) * (size + rules.finite_size(value.exact))
            return Value(value.exact, np.where(is_open, np.inf, slack))
        if allowed.attention and expr.op is Op.ADD and expr.dtype is F32:  # an added mask hides even a NaN
            is_masked = np.isneginf(args[0].exact) | np.isneginf(args[1].exact)
            return Value(value.exact, np.where(is_masked & np.isnan(value.exact), np.inf, value.slack))
        return value

    def _whole(self, value: Value, over: Sequence[Expr]) -> tuple[Array, Array, tuple[int, ...]]:
        """The value spread along the indices, even if it does not depend on them."""
        axes = tuple(self.axes.index(index.name) for index in over)
        shape = list(np.broadcast_shapes(value.exact.shape, np.shape(value.slack)))
        for axis, index in zip(axes, over, strict=True):
            shape[axis] = len(self._range(index))
        return np.broadcast_to(value.exact, shape), np.broadcast_to(value.slack, shape), axes

    def _reduce(self, expr: Expr) -> Value:
        kind, dtype, count = expr.reducer, expr.dtype, math.prod(len(self._range(index)) for index in expr.bound)
        if kind is Reducer.SUM:
            return self._sum(expr, count)
        if kind is Reducer.MEAN:
            total = self._sum(expr, count)
            mean = total.exact / np.float64(count)
            return with_rounding(mean, total.slack / max(count, 1), 8 * epsilon(dtype), np.abs(mean), dtype)
        terms, slack, axes = self._whole(self._value(expr.body), expr.bound)
        if kind is Reducer.LOGSUMEXP:
            return rules.softmax(terms, slack, axes, dtype)[1]
        widest = np.max(slack, axes, keepdims=True, initial=0)
        if kind in (Reducer.ANY, Reducer.ALL):
            return Value(getattr(np, kind)(terms, axes, keepdims=True), widest)
        if kind is Reducer.PROD:
            return _product(terms, slack, axes, count, dtype)
        largest, own = kind in (Reducer.MAX, Reducer.ARGMAX), expr.body.dtype
        initial = (-np.inf if largest else np.inf) if own.is_float else own.lowest if largest else own.highest
        best = (np.max if largest else np.min)(terms, axes, keepdims=True, initial=initial)
        if kind is Reducer.MAX and own.is_float and self.allowances.attention:
            widest = np.where(np.isposinf(best), np.inf, widest)  # as in `softmax`, a score of +inf is left open
        if kind in (Reducer.MAX, Reducer.MIN):
            return Value(best, widest)
        rivals = np.sum(distance(terms, best) <= 2 * widest, axes, keepdims=True)
        position = getattr(np, kind)(terms, axes[0], keepdims=True) if count else np.full(best.shape, -1)
        return Value(position, np.where((widest > 0) & (rivals > 1) | np.isinf(widest), np.inf, 0))

    def _sweep(self, expr: Expr, body: Value) -> Value:
        terms, slack, (axis,) = self._whole(body, expr.bound)
        terms, slack = np.moveaxis(terms, axis, -1), np.moveaxis(slack, axis, -1)
        value = (
            scanned(terms, slack, expr.along, expr.dtype)
            if expr.op is Form.SCAN
            else in_order(terms, slack, expr.along)
        )
        return Value(
            *(np.moveaxis(np.broadcast_to(part, terms.shape), -1, axis) for part in (value.exact, value.slack))
        )

    def _within(self, index: Expr, values: range) -> "Evaluation":
        """With what is known here, as far as that index does not change it."""
        inner = Evaluation(self.tensors, self.sizes, self.allowances, {**self.box, index: values}, self.parts)
        inner.axes, inner.state = self.axes, self.state
        inner.memo = {expr: value for expr, value in self.memo.items() if not expr.uses(index)}
        return inner

    def _loop(self, expr: Expr) -> Value:
        """As a reduction over the longest range, with the shorter ones filled up."""
        (counter,), count, dtype = expr.bound, self._value(expr.count), expr.body.dtype
        longest = longest_of(count, math.prod(len(self._range(index)) for index in free_indices(expr)))
        is_inside = make.apply(Op.LESS, counter, expr.count)
        term = make.select(is_inside, expr.body, make.const(neutral(expr.reducer, dtype), dtype))
        total = self._within(counter, range(longest))._reduce(
            node(Form.REDUCE, expr.dtype, term, counter, value=expr.value)
        )
        exact = np.where(count.exact > 0, total.exact, -1) if expr.reducer.gives_index else total.exact
        return Value(exact, np.where(np.asarray(count.slack) > 0, np.inf, total.slack))

    def _recurrence(self, expr: Expr) -> Value:
        """Its indices are the statement's, and so the first axes."""
        axis, shape = expr.along.axis, [len(self._range(index)) for index in expr.bound]
        spare = [1] * (len(self.axes) - len(shape))
        exact, slack = np.zeros(shape + spare, exact_type(expr.dtype)), np.zeros(shape + spare)
        steps, one_step = range(shape[axis]), [*shape[:axis], 1, *shape[axis + 1 :]]
        state = _State(expr, Value(np.zeros(one_step, exact.dtype)), _reordered_in(expr))
        inner = self
        for step in reversed(steps) if expr.along.reverse else steps:
            inner = inner._within(expr.step, range(step, step + 1))
            inner.state, place = state, (*[slice(None)] * axis, slice(step, step + 1))
            value = inner._value(expr.body)
            exact[place], slack[place] = value.exact, value.slack
            state = replace(state, value=Value(exact[place].reshape(one_step), slack[place].reshape(one_step)))
        return Value(exact, slack)

    def _previous(self, expr: Expr, subscripts: list[Value]) -> Value:
        assert self.state
        pairs = zip(subscripts, self.state.recurrence.bound, strict=True)
        at = [subscript.exact - self._range(index).start for subscript, index in pairs]
        return self._gathered(expr, self.state.value, at, subscripts)

    def _sum(self, expr: Expr, count: int) -> Value:
        ones, _, axes = self._whole(self._number(1, expr.dtype), expr.bound)
        return Summation(expr, self._value, self.axes, ones.shape, axes, self.allowances).value(count)


def _reordered_in(recurrence: Expr) -> frozenset[Expr]:
    """The arithmetic between a float state and its next value, if nothing else stands there."""
    between = [expr for expr in walk(recurrence.body) if expr.op is not Form.PREVIOUS and find(Form.PREVIOUS, expr)]
    affine = (Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.DIVIDE, Op.NEGATE, Form.SELECT)
    return frozenset(between if recurrence.dtype.is_float and all(expr.op in affine for expr in between) else ())


def _span(subscripts: Array, extent: int) -> range:
    """The smallest range that holds those of them that are inside."""
    inside = subscripts[(subscripts >= 0) & (subscripts < extent)]
    return range(inside.min(), inside.max() + 1) if inside.size else range(0)


def _selected(condition: Value, then: Value, otherwise: Value) -> Value:
    slack = 0.0 if then.is_certain and otherwise.is_certain else np.where(condition.exact, then.slack, otherwise.slack)
    if not condition.is_certain:
        slack = np.where(
            condition.slack > 0, distance(then.exact, otherwise.exact) + then.slack + otherwise.slack, slack
        )
    return Value(np.where(condition.exact, then.exact, otherwise.exact), slack)


def _product(terms: Array, slack: Array, axes: tuple[int, ...], count: int, dtype: DType) -> Value:
    exact = np.prod(terms, axes, terms.dtype, keepdims=True)
    if not dtype.is_float:
        return Value(exact, np.where(np.any(slack, axes, keepdims=True), np.inf, 0))
    spread = np.prod(np.abs(terms) + slack, axes, keepdims=True) - np.abs(exact)
    spread = np.where(np.isfinite(exact) | np.any(slack, axes, keepdims=True), spread, 0)
    # Some order of the factors may overflow or vanish.
    logs = np.nan_to_num(np.log2(np.abs(terms)), posinf=0, neginf=0)
    extreme = np.maximum(*(np.sum(np.maximum(sign * logs, 0), axes, keepdims=True) for sign in (1, -1)))
    spread = np.where(extreme > math.log2(rules.near_overflow(dtype)), np.inf, spread)
    return with_rounding(exact, spread, 2 * count * epsilon(dtype), np.abs(exact), dtype)
