"""Recognises a convolution: a sum of products of an image, read through a window, and weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernloom.hardware.dtypes import BF16, F16, F32, TF32, DType
from kernloom.hardware.mma import FP8
from kernloom.language import make
from kernloom.language.algebra import Polynomial, evaluate, is_size, polynomial
from kernloom.language.kinds import Form, Op, Reducer
from kernloom.language.tree import Expr, find, free_indices, replace_nodes, substitute
from kernloom.plan.convolution.coordinates import Slide, in_coordinates, slides_in, with_phases
from kernloom.plan.factors import factors_of, unwidened
from kernloom.plan.model import Misfit, Target
from kernloom.plan.products import operand_types

MOST_AXES = 5  # as in native/patches.h
_LEAST_WEIGHTS = 8  # for each tap. With fewer, the ordinary cores are as fast
LEAST_DEPTHWISE_TAPS = 9


@dataclass(frozen=True)
class Digits:
    """An index of the result, taken as `base * high + low`."""

    index: Expr
    base: Expr
    high: Expr
    low: Expr

    @property
    def value(self) -> Expr:
        return (polynomial(self.base) * polynomial(self.high) + polynomial(self.low)).expr()


@dataclass(frozen=True)
class Convolution:
    image: Expr  # in the coordinates of the slides
    weight: Expr
    types: tuple[DType, DType]
    slides: tuple[Slide, ...]
    batch: tuple[Expr, ...]  # the other indices of the result that only the image has
    channels: tuple[Expr, ...]  # the other summed indices
    columns: tuple[Expr, ...]  # the indices of the result that only the weights have
    groups: tuple[Expr, ...]  # those that both have
    digits: tuple[Digits, ...]

    @property
    def image_storage(self) -> DType:
        return F32 if self.types[0] is TF32 else self.types[0]

    @property
    def is_depthwise(self) -> bool:
        """It mixes no channels, and runs on the ordinary cores."""
        return bool(self.groups) and not self.channels


def exact_quotient(whole: Expr, base: Expr) -> Expr | None:
    """Of two sizes, if the one is the other times something."""
    if len(divisor := polynomial(base).terms) != 1:
        factors = factors_of(whole)
        return (
            make.product(factors[: factors.index(base)] + factors[factors.index(base) + 1 :])
            if base in factors
            else None
        )
    ((atoms, count),) = divisor.items()
    value = polynomial(whole)
    for atom in atoms:
        value, rest = value.split(atom)
        if rest.terms:
            return None
    if count <= 0 or any(coefficient % count for coefficient in value.terms.values()):
        return None
    return Polynomial({monomial: coefficient // count for monomial, coefficient in value.terms.items()}).expr()


def _digits_in(image: Expr, weight: Expr, depth: tuple[Expr, ...], target: Target) -> Digits | None:
    """A channel's group, as in `o // 16`, or a flat position's row and column, as in `p // W` and `p % W`."""
    for quotient in find(Op.FLOOR_DIVIDE, image):
        index, base = quotient.args
        if index.op is not Form.INDEX or index in depth or not is_size(base):
            continue
        if not target.facts.at_most(make.ZERO, base):
            continue
        highs, lows = exact_quotient(index.extent, base), base
        if not highs and weight.uses(index) and make.apply(Op.MODULO, index, base) not in find(Op.MODULO, image):
            is_zero = make.FALSE if base.op is Form.CONST else make.apply(Op.EQUAL, base, 0)
            lows = make.select(is_zero, index.extent, base)  # dividing by zero puts them all in group 0
            highs = make.ceil_divide(index.extent, lows)
        if highs:
            high, low = (target.fresh_name(f"{index.name}_{digit}") for digit in ("high", "low"))
            return Digits(index, base, make.index(high, highs), make.index(low, lows))
    return None


def in_digits(expr: Expr, digits: Digits) -> Expr:
    known = {make.apply(Op.FLOOR_DIVIDE, digits.index, digits.base): digits.high}
    if digits.low.extent is digits.base:
        known[make.apply(Op.MODULO, digits.index, digits.base)] = digits.low
    return substitute(replace_nodes(expr, known), {digits.index.name: digits.value})


def _overlaps(slide: Slide, target: Target) -> bool:
    """Windows that share nothing only put the image in another order, and make a plain product."""
    adjoins = slide.dilation is make.ONE and target.facts.at_most(slide.tap.extent, slide.step)
    return slide.phases is not make.ONE or not adjoins


def is_small(indices: Sequence[Expr], limit: int) -> bool:
    count = make.product(index.extent for index in indices)
    return count.op is Form.CONST and count.integer < limit


def _is_thin(convolution: Convolution) -> bool:
    """Whether it is faster as a stencil, or as a plain reduction."""
    if convolution.is_depthwise:
        taps = [slide.tap for slide in convolution.slides]
        return is_small(taps, LEAST_DEPTHWISE_TAPS) or is_small(convolution.groups, _LEAST_WEIGHTS)
    return is_small((*convolution.channels, *convolution.columns), _LEAST_WEIGHTS)


def _with_image(image: Expr, weight: Expr, total: Expr, target: Target) -> Convolution | None:
    depth, digits = total.bound, []
    while found := _digits_in(image, weight, depth, target):
        image, weight = in_digits(image, found), in_digits(weight, found)
        digits.append(found)
    own = [index for index in free_indices(image) if index not in depth]
    positions = [index for index in own if not weight.uses(index)]
    slides = slides_in(image, positions, depth)
    sliding = [index for slide in slides for index in (slide.position, slide.tap)]
    restated = in_coordinates(image, slides)
    if restated.uses(*sliding) or not all(image.uses(index) for index in depth):
        return None
    for number, slide in enumerate(slides):
        restated, slides[number] = with_phases(restated, slide, target.facts)
    convolution = Convolution(
        image=restated,
        weight=weight,
        types=(BF16, BF16),
        slides=tuple(slides),
        batch=tuple(index for index in positions if index not in sliding),
        channels=tuple(index for index in free_indices(image) if index in depth and index not in sliding),
        columns=tuple(index for index in free_indices(weight) if index not in depth and index not in own),
        groups=tuple(index for index in own if index not in positions),
        digits=tuple(digits),
    )
    is_whole = all({d.high, d.low} <= {*own, *convolution.columns} for d in digits)
    axes = len(slides) + len(convolution.batch) + len(convolution.channels[1:])
    if not any(_overlaps(s, target) for s in slides) or _is_thin(convolution) or not is_whole or axes > MOST_AXES:
        return None
    if convolution.is_depthwise:
        stored = make.stored_type(image)
        types = (stored if stored in (BF16, F16) else F32, F32)
        return replace(convolution, types=types) if total.dtype is F32 else None
    types = operand_types(image, weight, total.dtype, target)
    # fp8 would have to leave the tensor cores every 128 terms, and bf16 holds it exactly.
    return convolution if types[0] in FP8 else replace(convolution, types=types)


def convolution_of(total: Expr, target: Target) -> Convolution | None:
    """None if it is no convolution, or one that another family runs better. New indices take names from `target`."""
    if total.op is not Form.REDUCE or total.reducer is not Reducer.SUM:
        return None
    operands = [unwidened(factor) for factor in factors_of(total.body)]
    if len(operands) != 2:
        return None
    try:
        return _with_image(operands[0], operands[1], total, target) or _with_image(
            operands[1], operands[0], total, target
        )
    except Misfit:  # of its types, which the notice on a missed product explains
        return None


def is_weight_gradient(convolution: Convolution, target: Target) -> bool:
    """Whether what is summed are the positions, so that the result has an element for each tap."""
    kept, summed = ([getattr(slide, role).extent for slide in convolution.slides] for role in ("position", "tap"))
    is_fixed = [all(extent.op is Form.CONST for extent in extents) for extents in (kept, summed)]
    if is_fixed[0] != is_fixed[1]:
        return is_fixed[0]
    if convolution.batch and convolution.channels and not is_fixed[0]:  # a batch comes before the channels
        order = free_indices(convolution.image)
        return order.index(convolution.channels[0]) < order.index(convolution.batch[0])
    counts = [math.prod(evaluate(extent, target.sizes[0]) for extent in extents) for extents in (kept, summed)]
    return counts[0] < counts[1]
