"""Values with their slack: how far a correct kernel may lie from them. An infinite slack allows anything, NaN too."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kernloom.hardware.dtypes import BOOL, F32, DType
from kernloom.language.builtins import Builtin
from kernloom.language.kinds import Op
from kernloom.tools.numbers import Array, converted, epsilon, reinterpreted

SMALLEST_NORMAL = 2.0**-126
_WITHOUT_ROUNDING = (Op.NEGATE, Op.ABS, Op.MAX, Op.MIN, Op.CLAMP, Op.RELU, Op.FLOOR, Op.CEIL, Op.ROUND, Op.SIGN)


@dataclass(frozen=True)
class Value:
    exact: Array
    slack: Any = 0.0  # broadcasts against `exact`

    @cached_property
    def is_certain(self) -> bool:
        slack = np.asarray(self.slack)
        return not slack.size or not (slack.any() if any(slack.strides) else slack.flat[0])

    @property
    def ends(self) -> list[Array]:
        """The two extremes that the value may really have."""
        if self.exact.dtype == bool:
            return [self.exact ^ (self.slack > 0)]
        is_float = self.exact.dtype.kind == "f"
        step = self.slack if is_float else np.minimum(np.ceil(self.slack), 1).astype(self.exact.dtype)
        return [self.exact - step, self.exact + step]

    @property
    def is_lost(self) -> Any:
        """Where trying the two extremes says nothing."""
        if self.exact.dtype == bool:
            return np.False_
        return np.isinf(self.slack) if self.exact.dtype.kind == "f" else np.asarray(self.slack) > 1


def near_overflow(dtype: DType) -> float:
    return 1e37 if dtype is F32 else 1e307


def finite_size(values: Array) -> Array:
    """The absolute values, with zero for what is not finite."""
    return np.where(np.isfinite(values), np.abs(values), 0)


def distance(a: Array, b: Array) -> Array:
    gap = np.abs(a.astype(float, copy=False) - b.astype(float, copy=False))
    if a.dtype.kind != "f":
        return np.asarray(np.maximum(gap, a != b))  # f64 cannot tell large integers apart
    if np.isfinite(gap).all():
        return np.asarray(gap)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.where(np.isnan(gap), np.inf, gap))


def convert(value: Value, dtype: DType) -> Value:
    exact = converted(value.exact, dtype)
    if value.is_certain:
        return Value(exact)
    ends = value.ends
    slack = np.maximum(*(distance(converted(ends[n], dtype), exact) for n in (0, -1)))
    if dtype.kind == "bool" and value.exact.dtype.kind == "f":
        slack = np.maximum(slack, (value.slack > 0) & (np.abs(value.exact) <= value.slack))
    return Value(exact, np.where(value.is_lost, np.inf, slack))


def bitcast(value: Value, source: DType, target: DType) -> Value:
    """The language leaves the bits of a NaN open, and the sign of a zero that was computed."""
    exact = reinterpreted(value.exact, source, target)
    is_open = (value.slack > 0) | (value.exact != value.exact) | (source.is_float & (value.exact == 0))
    return Value(exact, np.where(is_open, np.inf, 0))


def sum_error(count: int, dtype: DType) -> float:
    """Relative to the sum of the terms' magnitudes. Roundings mostly cancel, so it grows with the root of the count."""
    if dtype.bits == 64:  # the reference is then no better than the kernel, and adds its terms one after another
        return (16 + count) * epsilon(dtype)
    return (16 + 2 * math.sqrt(count)) * epsilon(dtype)


def with_rounding(exact: Array, slack: Any, error: Any, magnitude: Any, dtype: DType, tiny: bool = False) -> Value:
    """Adds `error` times `magnitude`. With `tiny`, even a zero may stand for something too small to hold."""
    size, smallest = np.abs(exact), SMALLEST_NORMAL if dtype is F32 else 2.0**-1022
    slack = slack + np.where(size < np.inf, error * magnitude, 0)
    vanishes = (size < smallest * 2.0**26) & (size > 0) if not tiny else np.True_
    if vanishes.any():
        slack = slack + vanishes * (128 * smallest)
    overflows = (np.maximum(size, magnitude) > near_overflow(dtype)) & (size < np.inf)
    return Value(exact, np.where(overflows | np.isnan(slack), np.inf, slack))


def applied(row: Builtin, args: Sequence[Value], dtype: DType, error: float) -> Value:
    """A built-in whose own relative error is `error`."""

    def apply(operands: Sequence[Array]) -> Array:
        result = np.asarray(row.evaluate(*operands))
        return converted(result, dtype) if dtype.bits > 64 else result

    operands = [arg.exact for arg in args]
    exact, slack = apply(operands), np.zeros(())
    if dtype.is_float and row.ulps > 1:  # its own steps round the operand, in effect
        rounding = 4 * epsilon(dtype) * finite_size(operands[0] - (operands[1] if row.name is Op.EXP_BELOW else 0))
        args = [Value(operands[0], args[0].slack + rounding), *args[1:]]
    doubtful = [position for position, arg in enumerate(args) if not arg.is_certain]
    for position in doubtful:
        ends = [apply([*operands[:position], end, *operands[position + 1 :]]) for end in args[position].ends]
        furthest = np.maximum(distance(ends[0], exact), distance(ends[-1], exact))
        slack = np.where(args[position].is_lost, np.inf, slack + furthest)
    if doubtful:
        slack = _between_the_ends(row, args, exact, slack)
    if not dtype.is_float or row.name in _WITHOUT_ROUNDING:
        return Value(exact, slack)
    if row.name in (Op.ADD, Op.SUBTRACT, Op.MULTIPLY) and dtype is F32:
        is_exact = (slack == 0) & (exact.astype(np.float32) == exact)
        return with_rounding(exact, slack, np.where(is_exact, 0, error), np.abs(exact), dtype)
    if row.name is Op.LOG_TOTAL:  # the logarithm is rounded before the maximum cancels it
        return with_rounding(exact, slack, error, np.abs(exact) + finite_size(operands[0]), dtype)
    return with_rounding(exact, slack, error, np.abs(exact), dtype)


def _between_the_ends(row: Builtin, args: Sequence[Value], exact: Array, slack: Array) -> Array:
    """Adds what is missed by moving one operand at a time to its extremes."""
    first, last = args[0], args[-1]
    together = sum(arg.slack for arg in args)
    both = (np.asarray(first.slack) > 0) & (np.asarray(last.slack) > 0)
    if row.gives is BOOL and len(args) == 2:
        may_flip = (together > 0) & (distance(first.exact, last.exact) <= together)
        return np.where(may_flip | np.isinf(together), 1.0, 0.0)
    if row.operands == "bool":
        return np.where(together > 1, 1.0, slack)
    if row.name is Op.MULTIPLY:
        return np.asarray(slack + np.where(both, first.slack * last.slack, 0))
    if exact.dtype.kind != "f" and len(args) > 1 and row.name not in (Op.ADD, Op.SUBTRACT, Op.MAX, Op.MIN):
        return np.where(both, np.inf, slack)
    if row.name in (Op.SIN, Op.COS):
        return np.where(first.is_lost, np.inf, np.maximum(slack, np.minimum(first.slack, 2)))
    if row.name is Op.ATAN2:  # it jumps on the negative axis
        may_jump = (together > 0) & (np.abs(first.exact) <= together) & (last.exact <= together)
        return np.where(may_jump, np.maximum(slack, 2 * math.pi), slack * (1 + both))
    if row.name in (Op.SILU, Op.GELU, Op.GELU_TANH):  # each has a dip
        return np.asarray(slack + np.minimum(np.square(first.slack), 0.3))
    if row.name is Op.MODULO:
        quotient = np.abs(first.exact / last.exact)
        slack = np.where(first.slack + last.slack * quotient > np.abs(last.exact) / 4, np.inf, slack)
    if row.name in (Op.DIVIDE, Op.POWER, Op.FLOOR_DIVIDE, Op.MODULO):
        pole = first if row.name is Op.POWER else last
        return np.where((pole.slack > 0) & (np.abs(pole.exact) <= 2 * pole.slack), np.inf, slack * (1 + both))
    return slack


def softmax(scores: Array, slack: Array, axes: tuple[int, ...], dtype: DType) -> tuple[Value, Value]:
    """The weights, and the logsumexp."""
    weights, lse, top = _exact_softmax(scores, axes)
    own = slack + 8 * epsilon(dtype) * (1 + finite_size(scores) + finite_size(top))
    summing = sum_error(math.prod(scores.shape[axis] for axis in axes), dtype)
    if np.max(own, initial=0) < 0.1:
        raised = weights * np.expm1(own)
        lse_slack = 2 * (np.sum(raised, axes, keepdims=True) + summing)
        weight_slack = raised + (weights + raised) * lse_slack
    else:  # large scores are known only roughly, but the weights still lie between 0 and 1, and sum to 1
        least, most = (_exact_softmax(end, axes)[1] for end in (scores - own, scores + own))
        lowest, highest = np.exp(scores - own - most), np.minimum(np.exp(scores + own - least), 1)
        spread = np.nan_to_num(np.maximum(highest - weights, weights - lowest))
        of_the_others = np.maximum(np.sum(spread, axes, keepdims=True) - spread, 0)
        weight_slack = np.minimum(spread, of_the_others) + 4 * summing * (weights + spread)
        lse_slack = np.nan_to_num(most - least) + 2 * summing
    # The language leaves open what a score of +inf gives.
    lost = np.any(np.isinf(slack) | np.isposinf(scores), axes, keepdims=True)
    weight_slack, lse_slack = (np.where(lost, np.inf, np.fmax(each, 0)) for each in (weight_slack, lse_slack))
    return (
        with_rounding(weights, weight_slack, 0, 0, dtype, tiny=True),
        with_rounding(lse, lse_slack, 4 * epsilon(dtype), np.abs(lse) + np.abs(top), dtype),
    )


def log_softmax(scores: Array, slack: Array, axes: tuple[int, ...], dtype: DType) -> Value:
    lse = softmax(scores, slack, axes, dtype)[1]
    exact = scores - np.where(np.isneginf(lse.exact), 0, lse.exact)
    return with_rounding(exact, slack + lse.slack, 8 * epsilon(dtype), finite_size(scores) + np.abs(exact), dtype)


def _exact_softmax(scores: Array, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    top = np.max(scores, axes, keepdims=True, initial=-np.inf)
    top = np.where(np.isinf(top), 0, top)
    terms = np.exp(scores - top)
    total = np.sum(terms, axes, keepdims=True)
    return terms * np.where(total == 0, 0, 1 / total), top + np.log(total), top
