"""Evaluates `compute` with NumPy, in f64, on the tree as it was written.

Beside each value goes its slack: how far a correct kernel may lie from it, given the types and the lengths of the sums.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernloom.hardware.dtypes import F32, I32, DType
from kernloom.hardware.mma import FP8
from kernloom.language import make
from kernloom.language.algebra import evaluate
from kernloom.language.builtins import BUILTINS
from kernloom.language.program import Program
from kernloom.language.tree import Expr, Statement, find, walk
from kernloom.tools.numbers import Array, converted, epsilon, exact_type

_SMALLEST_NORMAL = 2.0**-126


@dataclass(frozen=True)
class Value:
    exact: Array
    slack: Any = 0.0  # broadcasts against `exact`

    @property
    def is_certain(self) -> bool:
        return not np.any(self.slack)


def _distance(a: Array, b: Array) -> Array:
    same = (a == b) | ((a != a) & (b != b))
    return np.where(
        same, 0, np.nan_to_num(np.abs(a.astype(np.float64) - b.astype(np.float64)), nan=np.inf, posinf=np.inf)
    )


def _ends(value: Value) -> list[Array]:
    """The two extremes that the value may really have."""
    if value.exact.dtype == bool:
        return [value.exact ^ (value.slack > 0)]
    step = (
        value.slack if value.exact.dtype.kind == "f" else np.minimum(np.ceil(value.slack), 1).astype(value.exact.dtype)
    )
    return [value.exact - step, value.exact + step]


def _is_lost(value: Value) -> Any:
    """Where trying the two extremes says nothing."""
    return np.isinf(value.slack) if value.exact.dtype.kind == "f" else np.asarray(value.slack) > 1


def convert(value: Value, dtype: DType, source: DType) -> Value:
    exact = converted(value.exact, dtype)
    if value.is_certain:
        return Value(exact)
    slack = np.maximum.reduce([_distance(converted(end, dtype), exact) for end in _ends(value)])
    if dtype.kind == "bool" and source.is_float:
        slack = np.maximum(slack, (value.slack > 0) & (np.abs(value.exact) <= value.slack))
    return Value(exact, np.where(_is_lost(value), np.inf, slack))


class Reference:
    """With `attention`, the slack also covers 16-bit probabilities and the hardware's tanh. With `fast_accumulation`,
    it covers fp8 sums that never leave the tensor cores."""

    def __init__(
        self,
        program: Program,
        sizes: Mapping[str, int],
        arguments: Mapping[str, Any],
        attention: bool = False,
        fast_accumulation: bool = False,
    ) -> None:
        self.program, self.sizes, self.attention = program, sizes, attention
        self.fast_accumulation = fast_accumulation
        self.tensors = {name: Value(np.asarray(value)) for name, value in arguments.items()}
        written = [tensor.dtype for tensor in program.tensors.values() if tensor.role != "input"]
        self.fast_math = attention or any(dtype.is_float and dtype.bits <= 16 for dtype in written)
        self.axes: list[str] = []
        self.memo: dict[Expr, Value] = {}

    def run(self) -> dict[str, Value]:
        """The outputs and the updated tensors."""
        with np.errstate(all="ignore"):
            for statement in self.program.statements:
                self.tensors[statement.target.name] = self._assign(statement)
        return {name: self.tensors[name] for name, tensor in self.program.tensors.items() if tensor.role != "input"}

    def over(self, indices: Sequence[Expr], *roots: Expr) -> list[Value]:
        """The expressions' values, with one axis for each of the indices."""
        self.axes = list(dict.fromkeys(index.name for index in (*indices, *find("index", *roots))))
        self.memo = {}
        shape = [self._extent(index) for index in indices]
        spare = (1,) * (len(self.axes) - len(indices))

        def spread(array: Any) -> Array:
            return np.broadcast_to(array, (*shape, *spare)).reshape(shape)

        return [Value(spread(value.exact), spread(value.slack)) for value in map(self._value, roots)]

    def _extent(self, index: Expr) -> int:
        return max(0, evaluate(index.extent, self.sizes))

    def _assign(self, statement: Statement) -> Value:
        dtype = statement.target.dtype
        value, *subscripts = self.over(statement.indices, *statement.expressions)
        if statement.target.role == "intermediate":
            return value
        if not statement.adds:
            value = convert(Value(value.exact, 2 * value.slack), dtype, statement.value.dtype)
            if not statement.scatters:
                return value
        old = self.tensors[statement.target.name]
        slack = np.array(np.broadcast_to(old.slack, old.exact.shape), float).ravel()
        flat, inside = self._positions(old.exact.shape, [s.exact for s in subscripts], value.exact.shape)
        flat, new, new_slack = flat[inside], value.exact[inside], np.broadcast_to(value.slack, inside.shape)[inside]
        if statement.adds and (dtype.is_float or statement.value.dtype.is_float):
            exact, magnitude, counts = (
                old.exact.astype(float).ravel(),
                np.abs(old.exact.astype(float)).ravel(),
                np.zeros(slack.size),
            )
            for total, terms in ((exact, new), (magnitude, np.abs(new.astype(float))), (counts, 1), (slack, new_slack)):
                np.add.at(total, flat, terms)
            rounding = (
                4 * epsilon(F32 if dtype.bits <= 32 else dtype) * magnitude * (counts > 0) + _SMALLEST_NORMAL * counts
            )
            each_sum = (epsilon(dtype) * magnitude + _smallest_step(dtype)) if dtype.is_float else 1
            slack += np.nan_to_num(rounding + each_sum * counts * (counts > 1), nan=0)
            result = convert(Value(exact, np.nan_to_num(2 * slack, nan=np.inf, posinf=np.inf)), dtype, F32)
        else:
            exact = old.exact.ravel().copy()
            if statement.adds:
                exact = exact.astype(exact_type(I32 if dtype.kind == "bool" else dtype))
                np.add.at(exact, flat, new.astype(exact.dtype))
                np.add.at(slack, flat, new_slack)
            else:
                exact[flat], slack[flat] = new, 0
                np.maximum.at(slack, flat, new_slack + _distance(new, exact[flat]))  # any one write may win
            result = Value(converted(exact, dtype), slack)
        slack = np.array(np.broadcast_to(result.slack, slack.shape))
        for doubtful in (s for s in subscripts if not s.is_certain):
            for end in (doubtful.exact, *_ends(doubtful)):
                flat, inside = self._positions(
                    old.exact.shape, [end if s is doubtful else s.exact for s in subscripts], value.exact.shape
                )
                slack[... if np.any(_is_lost(doubtful)) else flat[inside & (doubtful.slack > 0)]] = np.inf
        return Value(result.exact.reshape(old.exact.shape), slack.reshape(old.exact.shape))

    @staticmethod
    def _positions(shape: Sequence[int], subscripts: Sequence[Array], space: Sequence[int] = ()) -> tuple[Array, Array]:
        flat, inside = np.zeros(space, np.int64), np.ones(space, bool)
        for subscript, extent in zip(subscripts, shape, strict=True):
            flat, inside = flat * extent + subscript, inside & (subscript >= 0) & (subscript < extent)
        return np.where(inside, flat, 0), np.asarray(inside)

    def _value(self, root: Expr) -> Value:
        for expr in walk(root, skip=lambda e: e in self.memo or e.op in ("reduce", "index")):
            if expr not in self.memo:
                self.memo[expr] = self._node(expr)
        return self.memo[root]

    def _lifted(self, number: Any, dtype: DType) -> Array:
        return np.array(number, exact_type(dtype)).reshape([1] * len(self.axes))

    def _node(self, expr: Expr) -> Value:
        if expr.op in ("const", "size", "scalar"):
            number = (
                expr.value
                if expr.op == "const"
                else self.sizes[expr.name]
                if expr.op == "size"
                else self.tensors[expr.name].exact
            )
            return Value(converted(self._lifted(number, expr.dtype), expr.dtype))
        if expr.op == "index":
            count = self._extent(expr)
            return Value(np.arange(count).reshape([count if name == expr.name else 1 for name in self.axes]))
        if expr.op == "reduce":
            return self._reduce(expr)
        args = [self.memo[arg] for arg in expr.args]
        if expr.op == "read":
            return self._read(expr, args)
        if expr.op == "segment":
            ends = self.tensors[expr.tensor.name]
            doubt = np.inf if not ends.is_certain else np.where(args[0].slack > 0, np.inf, 0)
            return Value(np.asarray(np.sum(ends.exact.astype(np.int64) <= args[0].exact[..., None], axis=-1)), doubt)
        if expr.op == "cast":
            return convert(args[0], expr.value, expr.args[0].dtype)
        if expr.op == "select":
            condition, then, otherwise = args
            slack = np.where(condition.exact, then.slack, otherwise.slack)
            if not condition.is_certain:
                slack = np.where(
                    condition.slack > 0, _distance(then.exact, otherwise.exact) + then.slack + otherwise.slack, slack
                )
            return Value(np.where(condition.exact, then.exact, otherwise.exact), slack)
        if expr.op == "softmax":
            return self._softmax(args[0], expr.args[1:], expr.dtype)[0]
        return self._builtin(expr, args)

    def _read(self, expr: Expr, subscripts: list[Value]) -> Value:
        tensor = self.tensors[expr.tensor.name]
        flat, inside = self._positions(tensor.exact.shape, [s.exact for s in subscripts], [1] * len(self.axes))
        zero = np.zeros((), exact_type(expr.dtype))

        def gathered(array: Any, outside: Any) -> Array:
            source = np.broadcast_to(array, tensor.exact.shape).ravel()
            return np.where(inside, source[flat] if source.size else outside, outside)

        slack = 0.0 if tensor.is_certain else gathered(tensor.slack, 0.0)
        for subscript in (s for s in subscripts if not s.is_certain):
            slack = np.where(subscript.slack > 0, np.inf, slack)
        return Value(gathered(tensor.exact.astype(zero.dtype, copy=False), zero), slack)

    def _builtin(self, expr: Expr, args: list[Value]) -> Value:
        row, dtype = BUILTINS[expr.op], expr.dtype

        def apply(operands: Sequence[Array]) -> Array:
            result = np.asarray(row.evaluate(*operands))
            return converted(result, dtype) if dtype.bits > 64 else result

        operands = [arg.exact for arg in args]
        exact, slack = apply(operands), np.zeros(())
        if dtype.is_float and row.ulps > 1:  # its own steps round the operand, in effect
            args = [
                Value(arg.exact, arg.slack + 4 * epsilon(dtype) * np.nan_to_num(np.abs(arg.exact), posinf=0))
                for arg in args[:1]
            ] + args[1:]
        for position, arg in enumerate(args):
            if not arg.is_certain:
                ends = (apply([*operands[:position], end, *operands[position + 1 :]]) for end in _ends(arg))
                slack = np.where(
                    _is_lost(arg), np.inf, slack + np.maximum.reduce([_distance(end, exact) for end in ends])
                )
        together = sum(arg.slack for arg in args)
        if row.gives_bool and len(args) == 2 and np.any(together):
            slack = np.where((together > 0) & (_distance(*operands) <= together), 1.0, 0.0)
        elif row.operands == "bool" and np.any(together):
            slack = np.where(together > 1, 1.0, slack)
        elif expr.op in ("divide", "power", "floor_divide", "modulo") and np.any(
            together
        ):  # a pole may lie between the ends
            pole = args[0 if expr.op == "power" else 1]
            slack = np.where((pole.slack > 0) & (np.abs(pole.exact) <= pole.slack), np.inf, slack)
        if not dtype.is_float or expr.op in ("negate", "abs", "max", "min", "clamp", "relu", "floor", "ceil", "round"):
            return Value(exact, slack)
        error: Any = 2 * row.ulps * epsilon(dtype)
        if row.approximate and self.fast_math and dtype is F32:
            error = 2.0**-10 if expr.op == "tanh" and self.attention else 2.0**-16 if row.ulps > 1 else 4 * error
        elif expr.op in ("add", "subtract", "multiply") and dtype is F32:
            error = np.where((slack == 0) & (exact.astype(np.float32) == exact), 0, error)
        return _with_rounding(exact, slack, error, np.abs(exact), dtype)

    def _whole(self, value: Value, over: Sequence[Expr]) -> tuple[Array, Array, tuple[int, ...]]:
        """The value spread along the indices, even if it does not depend on them."""
        axes = tuple(self.axes.index(index.name) for index in over)
        shape = list(np.broadcast_shapes(value.exact.shape, np.shape(value.slack)))
        for axis, index in zip(axes, over, strict=True):
            shape[axis] = self._extent(index)
        return np.broadcast_to(value.exact, shape), np.broadcast_to(value.slack, shape), axes

    def _softmax(self, score: Value, over: Sequence[Expr], dtype: DType) -> tuple[Value, Value]:
        """The weights, and the logsumexp."""
        scores, slack, axes = self._whole(score, over)
        top = np.max(scores, axes, keepdims=True, initial=-np.inf)
        shift = np.where(np.isinf(top), 0, top)
        terms = np.exp(scores - shift)
        total = np.sum(terms, axes, keepdims=True)
        weights = terms * np.where(total == 0, 0, 1 / total)
        own = slack + 8 * epsilon(dtype) * (1 + np.nan_to_num(np.abs(scores) + np.abs(shift), posinf=0))
        raised = np.where(np.isinf(own), np.inf, weights * np.expm1(own))
        shared = np.sum(raised, axes, keepdims=True) + _sum_error(math.prod(map(self._extent, over)), dtype)
        shared = np.where(shared < 0.5, 2 * shared, np.inf)
        lse = shift + np.log(total)
        weight_slack = np.where(np.isinf(shared), np.inf, raised + (weights + raised) * shared)
        return _with_rounding(weights, weight_slack, 0, 0, dtype, tiny=True), _with_rounding(
            lse, shared, 4 * epsilon(dtype), np.abs(lse) + np.abs(shift), dtype
        )

    def _reduce(self, expr: Expr) -> Value:
        kind, dtype, count = expr.value, expr.dtype, math.prod(map(self._extent, expr.bound))
        if kind in ("sum", "mean"):
            total = self._sum(expr, count)
            return (
                total
                if kind == "sum"
                else _with_rounding(
                    total.exact / np.float64(count),
                    total.slack / max(count, 1),
                    8 * epsilon(dtype),
                    np.abs(total.exact / np.float64(count)),
                    dtype,
                )
            )
        if kind == "logsumexp":
            return self._softmax(self._value(expr.body), expr.bound, dtype)[1]
        terms, slack, axes = self._whole(self._value(expr.body), expr.bound)
        widest = np.max(slack, axes, keepdims=True, initial=0)
        if kind in ("any", "all"):
            return Value(getattr(np, kind)(terms, axes, keepdims=True), widest)
        if kind == "prod":
            exact = np.prod(terms, axes, terms.dtype, keepdims=True)
            if not dtype.is_float:
                return Value(exact, np.where(widest > 0, np.inf, 0))
            spread = np.prod(np.abs(terms) + slack, axes, keepdims=True) - np.abs(exact)
            sizes = np.log2(np.where(terms == 0, 1, np.abs(terms)))  # some order of the factors may overflow or vanish
            extreme = np.maximum(
                np.sum(np.maximum(sizes, 0), axes, keepdims=True), -np.sum(np.minimum(sizes, 0), axes, keepdims=True)
            )
            return _with_rounding(
                exact,
                np.where(extreme > (120 if dtype is F32 else 1000), np.inf, spread),
                2 * count * epsilon(dtype),
                np.abs(exact),
                dtype,
            )
        largest, own = kind.endswith("max"), expr.body.dtype
        initial = (-np.inf if largest else np.inf) if own.is_float else own.lowest if largest else own.highest
        best = (np.max if largest else np.min)(terms, axes, keepdims=True, initial=initial)
        if kind in ("max", "min"):
            return Value(best, widest)
        rivals = np.sum(_distance(terms, best) <= 2 * widest, axes, keepdims=True)
        position = getattr(np, kind)(terms, axes[0], keepdims=True) if count else np.full(best.shape, -1)
        return Value(position, np.where((widest > 0) & (rivals > 1) | np.isinf(widest), np.inf, 0))

    def _sum(self, expr: Expr, count: int) -> Value:
        """A product is contracted, so that its terms are never all in memory."""
        factors, dtype = [expr.body], expr.dtype
        while len(factors) < 6 and (product := next((f for f in factors if f.op == "multiply"), None)):
            factors.remove(product)
            factors += product.args
        values = [self._value(factor) for factor in factors]
        ones, _, axes = self._whole(Value(self._lifted(1, dtype)), expr.bound)

        def contract(arrays: Sequence[Array]) -> Array:
            present = [[axis for axis, extent in enumerate(a.shape) if extent != 1] for a in (*arrays, ones)]
            kept = sorted({axis for each in present for axis in each} - set(axes))
            operands = [
                part
                for a, own in zip((*arrays, ones), present, strict=True)
                for part in (a.reshape([a.shape[n] for n in own]), own)
            ]
            shape = [
                1 if axis in axes else extent
                for axis, extent in enumerate(np.broadcast_shapes(*(a.shape for a in arrays)))
            ]
            finite = all(
                a.dtype.kind != "f" or np.isfinite(a).all() for a in arrays
            )  # factoring would change where NaN arises
            return np.asarray(np.einsum(*operands, kept, optimize=finite), arrays[0].dtype).reshape(shape)

        exact = contract([value.exact for value in values])
        certain = all(value.is_certain for value in values)
        if certain and not dtype.is_float:
            return Value(converted(exact, dtype))
        magnitude = contract([np.abs(value.exact.astype(float)) for value in values])
        slack = (
            0.0
            if certain
            else contract([np.abs(value.exact.astype(float)) + value.slack for value in values]) - magnitude
        )
        error = _sum_error(count, dtype)
        if len(factors) > 1 and any(make.stored_type(factor) in FP8 for factor in factors):
            error += 2.0**-11 * (1 + self.fast_accumulation * count / 32)  # tensor cores keep about 14 bits
        if self.attention and _follows_another_sum(expr):
            error += 2.0**-8
        if any(np.isinf(value.slack).any() for value in values):
            slack = np.where(np.isfinite(slack), slack, np.inf)
        return _with_rounding(exact, slack, error, magnitude, dtype) if dtype.is_float else Value(exact, slack)


def _follows_another_sum(expr: Expr) -> bool:
    """Attention's weighted sum does, and its dot product does not."""
    intermediates = any(read.tensor.role != "input" for read in find("read", expr.body))
    return expr.body.op in ("multiply", "divide") and (intermediates or bool(find("reduce", expr.body)))


def _smallest_step(dtype: DType) -> float:
    """The gap between the smallest numbers of a narrow float."""
    return {"f16": 2.0**-24, "e4m3": 2.0**-9, "e5m2": 2.0**-16, "e2m1": 0.5}.get(dtype.name, 0.0)


def _sum_error(count: int, dtype: DType) -> float:
    """Relative to the sum of the terms' magnitudes. Roundings mostly cancel, so it grows with the root of the count."""
    if dtype.bits == 64:  # the reference is then no better than the kernel, and adds its terms one after another
        return (16 + count) * epsilon(dtype)
    return (16 + 2 * math.sqrt(count)) * epsilon(dtype)


def _with_rounding(exact: Array, slack: Any, error: Any, magnitude: Any, dtype: DType, tiny: bool = False) -> Value:
    finite = np.isfinite(exact)
    slack = np.where(np.isnan(slack), np.where(finite, np.inf, 0), slack) + np.where(finite, error * magnitude, 0)
    if dtype is F32:
        slack = slack + np.where(finite & (exact != 0) & (np.abs(exact) < 2.0**-100) | tiny, 128 * _SMALLEST_NORMAL, 0)
        slack = np.where(finite & (np.maximum(np.abs(exact), magnitude) > 1e37), np.inf, slack)  # f32 may overflow
    return Value(exact, np.nan_to_num(slack, nan=np.inf, posinf=np.inf))
