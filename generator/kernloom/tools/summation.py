"""Evaluates one sum of the reference, and how far from it a kernel may be."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernloom.hardware.mma import FP8
from kernloom.language import make
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, find, free_indices, is_guarded, walk
from kernloom.spec.model import Role
from kernloom.tools import slack as rules
from kernloom.tools.numbers import Array, converted, epsilon, exact_type
from kernloom.tools.slack import Value, finite_size, sum_error, with_rounding
from kernloom.tools.spaces import factors_of

_SMALLEST_WEIGHT, _LARGEST_WEIGHT = 2.0**-24, 2.0**64  # that fused attention gives a value before it normalises


@dataclass(frozen=True)
class Allowances:
    """The approximations that a kernel may make, beside rounding."""

    fast_math: bool = False
    attention: bool = False  # 16-bit probabilities, the hardware's tanh, and skipped keys
    fast_accumulation: bool = False  # fp8 sums that never leave the tensor cores
    convolution: bool = False  # a term that a condition makes zero may be skipped, or multiplied by its weight


@dataclass(frozen=True)
class Summation:
    total: Expr
    value_of: Callable[[Expr], Value]
    axes: Sequence[str]  # the index along each axis of the arrays
    extents: Sequence[int]  # of those that are summed
    summed: tuple[int, ...]
    allowances: Allowances

    def _contract(self, arrays: Sequence[Array]) -> Array:
        return _contracted(arrays, self.extents, self.summed)

    def value(self, count: int) -> Value:
        """Of so many terms."""
        own = self._of_its_factors(count)
        if not (masked := _with_masked_factors(self.total)):
            return own
        as_a_product = replace(self, total=masked)._of_its_factors(count)
        return Value(own.exact, np.fmax(own.slack, as_a_product.slack))

    def _of_its_factors(self, count: int) -> Value:
        expr, contract = self.total, self._contract
        factors, dtype = factors_of(expr), expr.dtype
        values = [self.value_of(factor) for factor in factors]
        sizes = [np.abs(value.exact.astype(float, copy=False)) for value in values]
        most = math.prod(float(np.max(size, initial=1)) for size in sizes) * count
        in_floats = dtype.is_float or most < 2.0**53  # which is far quicker
        exact = contract([np.asarray(value.exact, float if in_floats else exact_type(dtype)) for value in values])
        if not dtype.is_float:
            exact = converted(exact.astype(np.int64) if in_floats else exact, dtype)
        certain = all(value.is_certain for value in values)
        if certain and not dtype.is_float:
            return Value(exact)
        sizes = sizes if math.isfinite(most) else list(map(finite_size, sizes))
        magnitude, slack = contract(sizes), np.zeros(())
        for position, value in enumerate(values):
            if not value.is_certain:
                own = value.slack + np.zeros_like(sizes[position])
                slack = slack + contract([*sizes[:position], own, *sizes[position + 1 :]])
                sizes[position] = sizes[position] + own
        if not dtype.is_float:
            return Value(exact, np.where(np.isnan(slack), np.inf, slack))
        error, headroom = sum_error(count, dtype), 1.0
        if len(factors) > 1:
            error += count * epsilon(dtype) / 4  # tensor cores cut each partial sum short, which does not cancel
            if any(make.stored_type(factor) in FP8 for factor in factors):
                # They keep about 14 bits of the largest term or sum so far. A high norm bounds the largest term.
                unpromoted = 1 + self.allowances.fast_accumulation * count / 32
                error += 2.0**-11 * unpromoted
                slack = slack + 2.0**-7 * unpromoted * contract([size**8 for size in sizes]) ** (1 / 8)
        if self.allowances.attention and _follows_another_sum(expr):
            error, headroom = error + 2.0**-8, _LARGEST_WEIGHT
            for position in (position for position, factor in enumerate(factors) if _is_computed(factor)):
                smallest = np.full_like(sizes[position], _SMALLEST_WEIGHT)
                slack = slack + contract([*sizes[:position], smallest, *sizes[position + 1 :]])
        most *= math.prod(float(np.max(self._divisor_of(factor), initial=1)) for factor in factors)
        if not most * headroom < rules.near_overflow(dtype):
            slack = np.where(self._depends_on_order(factors, exact, headroom), np.inf, slack)
        if self.allowances.convolution:
            slack = np.where(self._hides_a_weight(factors), np.inf, slack)
        return with_rounding(exact, slack, error, magnitude, dtype)

    def _divisor_of(self, factor: Expr) -> Array:
        """What the terms grow by, if the factor's divisor is moved out of the sum."""
        if factor.op is not Op.DIVIDE or factor.args[1].uses(*self.total.bound):
            return np.ones(())
        return np.maximum(finite_size(self.value_of(factor.args[1]).exact.astype(float)), 1)

    def _hides_a_weight(self, factors: list[Expr]) -> Array:
        """Where a condition, or the edge of a window, stands between the sum and a factor that is not finite."""
        total, contract, hidden = self.total, self._contract, np.zeros((), bool)
        for factor in factors:
            selects = [each for each in walk(factor, skip=lambda e: e.op is Form.REDUCE) if each.op is Form.SELECT]
            if not (selects or _is_computed(factor) or _is_a_window_or_a_mask(factor, total)):
                continue
            for index in _sliding_over_a_fixed_window(factor, total):  # the kernel pads the other factor instead
                spoilt = contract([~np.isfinite(self.value_of(factor).exact.astype(float)) * 1.0]) > 0
                hidden = hidden | spoilt.any(self.axes.index(index.name), keepdims=True)
            others = [other for other in factors if other is not factor] or [b for s in selects for b in s.args[1:]]
            for numbers in (self.value_of(other).exact.astype(float) for other in others):
                if not np.isfinite(numbers).all():
                    hidden = hidden | (
                        contract([~np.isfinite(numbers) * 1.0, (self.value_of(factor).exact == 0) * 1.0]) > 0
                    )
        return hidden

    def _depends_on_order(self, factors: list[Expr], exact: Array, headroom: float) -> Array:
        """Where reordering the terms, moving factors out or skipping masked keys may change what is not finite."""
        total, contract = self.total, self._contract
        values = [self.value_of(factor) for factor in factors]
        raised = [np.maximum(finite_size(value.exact.astype(float)), 1) for value in values]
        raised = [size * self._divisor_of(factor) for size, factor in zip(raised, factors, strict=True)]
        unsure = contract(raised) * headroom > rules.near_overflow(total.dtype)
        for factor, value in zip(factors, values, strict=True):
            numbers, others = value.exact.astype(float), [other for other in values if other is not value]
            may_move = _may_hide_factors(factor) or not all(factor.uses(index) for index in total.bound)
            if not factor.uses(*total.bound):
                unsure = unsure | np.isinf(numbers) | (np.isnan(numbers) & (exact == 0))
            elif len(others) > 1 or may_move or not all(other.is_certain for other in others):
                unsure = unsure | (contract([np.isinf(numbers) * 1.0]) > 0)
            for weights in others if headroom > 1 else ():
                unsure = unsure | (contract([~np.isfinite(numbers) * 1.0, (weights.exact == 0) * 1.0]) > 0)
        return np.asarray(unsure)


def _with_masked_factors(total: Expr) -> Expr | None:
    """`sum(a * b if condition else 0)` as the product that tensor cores take it for."""
    if not is_guarded(total.body) or not total.dtype.is_float:
        return None
    condition, term, zero = total.body.args
    factors = factors_of(total.with_args((term, *total.bound)))
    if sum(factor.uses(*total.bound) for factor in factors) < 2:
        return None
    masked = (make.select(condition, factor, zero) if factor.uses(*total.bound) else factor for factor in factors)
    return total.with_args((make.product(masked, total.dtype), *total.bound))


def _contracted(arrays: Sequence[Array], spanned: Sequence[int], axes: tuple[int, ...]) -> Array:
    """The sum over `axes` of the arrays' product. `spanned` has their extents, which no array need have."""
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    present = [[axis for axis, extent in enumerate(array.shape) if extent != 1] for array in arrays]
    operands = [
        part
        for array, own in zip(arrays, present, strict=True)
        for part in (array.reshape([array.shape[axis] for axis in own]), own)
    ]
    kept = [axis for axis, extent in enumerate(shape) if extent != 1 and axis not in axes]
    finite = all(array.dtype.kind != "f" or np.isfinite(array).all() for array in arrays)
    total = np.asarray(np.einsum(*operands, kept, optimize=finite), arrays[0].dtype)  # factoring would move a NaN
    total = total.reshape([1 if axis in axes else extent for axis, extent in enumerate(shape)])
    repeats = math.prod(spanned[axis] for axis in axes if shape[axis] == 1)
    return total * total.dtype.type(repeats) if repeats else np.zeros_like(total)


def _is_computed(factor: Expr) -> bool:
    """Whether it may hold attention's probabilities."""
    return any(
        e.op in (Form.REDUCE, Form.SOFTMAX) or (e.op is Form.READ and e.tensor.role is not Role.INPUT)
        for e in walk(factor)
    )


def _is_a_window_or_a_mask(factor: Expr, total: Expr) -> bool:
    moving = [arg for read in find(Form.READ, factor) for arg in read.args] or [factor]
    return any(each.uses(*total.bound) and each.free & total.free for each in moving)


def _sliding_over_a_fixed_window(factor: Expr, total: Expr) -> list[Expr]:
    """Such as `i`, for `w[i - 2 * p]` in a sum over all `p`."""
    long = [index for index in total.bound if index.extent.op is not Form.CONST]
    axes = [pair for read in find(Form.READ, factor) for pair in zip(read.args, read.tensor.shape, strict=True)]
    windows = [subscript for subscript, extent in axes if extent.op is Form.CONST and subscript.uses(*long)]
    return [index for index in free_indices(total) if any(window.uses(index) for window in windows)]


def _may_hide_factors(factor: Expr) -> bool:
    return factor.op in (Op.DIVIDE, Op.NEGATE) or (factor.op is Form.READ and factor.tensor.role is Role.INTERMEDIATE)


def _follows_another_sum(total: Expr) -> bool:
    """Attention's weighted sum does, and its dot product does not."""
    return total.body.op in (Op.MULTIPLY, Op.DIVIDE) and _is_computed(total.body)
