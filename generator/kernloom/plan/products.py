"""Recognises the sums of products that tensor cores can compute."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernloom.hardware.dtypes import BF16, F16, F32, F64, I8, I32, I64, TF32, U8, DType
from kernloom.hardware.mma import FP8, multiplies
from kernloom.language import make
from kernloom.language.algebra import polynomial, positive_divisor
from kernloom.language.kinds import Form, Op, Reducer
from kernloom.language.ranges import Ranges
from kernloom.language.show import show
from kernloom.language.tree import (
    Expr,
    Statement,
    Tensor,
    find,
    free_indices,
    replace_nodes,
    substitute,
)
from kernloom.limits import MAX_AXES
from kernloom.plan.conversion import Conversion, conversion_of
from kernloom.plan.costs import points
from kernloom.plan.factors import factors_of, holds_exactly, partition, unwidened
from kernloom.plan.limits import Limits, limited
from kernloom.plan.model import Misfit, Target
from kernloom.plan.views import Gather, gather_of, span_of
from kernloom.spec.model import Role

BLOCK = make.variable("block", I64)
GROUP = make.variable("group", I64)
_SHORTEST_NARROW_SIDE = 256
_SHORTEST_SIDE = 16  # of a product between limits. Less would fill too little of a tile


@dataclass(frozen=True)
class Product:
    """outer * sum(scales * a * b), where scales change only from one block of the sum to the next."""

    operands: tuple[Expr, Expr]
    types: tuple[DType, DType]
    depth: tuple[Expr, ...]  # the summed indices
    outer: list[Expr]
    scales: list[Expr]  # in terms of BLOCK
    block: int
    group: Expr | None  # a `segment`, which the other fields hold as GROUP
    limits: Limits | None = None  # of its terms, if it leaves some out
    conversions: tuple[Conversion | None, Conversion | None] = (None, None)  # of the operands; at most one has it

    @property
    def most_terms(self) -> int | None:
        """That an i32 accumulator can sum without overflow, if the sum of a block is not what it holds."""
        if self.types[0].is_float or self.scales:
            return None
        return I32.highest // max(math.prod(map(Ranges().magnitude, self.operands)), 1)

    def own_indices(self, side: int) -> list[Expr]:
        other = self.operands[1 - side]
        own = [i for i in free_indices(self.operands[side]) if i not in self.depth and not other.uses(i)]
        return [index for index in own if not self.limits or index.name not in self.limits.free]


def product_of(reduction: Expr, target: Target) -> Product | None:
    """None if it is no matrix product. Raises Misfit for one that tensor cores cannot compute."""
    if reduction.op is not Form.REDUCE or reduction.reducer is not Reducer.SUM:
        return None
    if not target.is_plain and (found := limited(reduction)):
        return _between_limits(reduction.with_args((found[0], *reduction.bound)), found[1], target)
    body, depth = _merged_depth(reduction, target)
    segments = [
        segment for segment in find(Form.SEGMENT, body) if segment.args[0].op is Form.INDEX and not segment.uses(*depth)
    ]
    group = segments[0] if len(segments) == 1 else None
    inner, outer = partition(
        factors_of(replace_nodes(body, {group: GROUP}) if group else body), lambda f: f.uses(*depth)
    )
    block, stepped = _block_scales(inner, depth)
    operands = [unwidened(factor) for factor in inner if factor not in stepped]
    sides = {factor.free - {index.name for index in depth} for factor in operands}
    has_one_side = not any(a - b and b - a for a in sides for b in sides)
    if has_one_side and not (target.converts and len(sides) == len(operands) == 2):
        return None
    if len(operands) != 2:
        reason = f"{len(operands)} of its factors change with every term, and their product is {body.dtype}"
        raise Misfit(f"{reason}; round an operand, as in `bf16(x[m, k] * g[k])`", near_miss=True)
    a, b = operands
    product = Product(
        (a, b),
        operand_types(a, b, body.dtype, target),
        depth,
        outer,
        [stepped[f] for f in inner if f in stepped],
        block,
        group,
    )
    if (
        group
        and (owners := [side for side in (0, 1) if group.args[0] in product.own_indices(side)])
        and (len(product.own_indices(owners[0])) == 1)
    ):
        group = None
    if group:
        raise Misfit(
            "`segment` must pick the matrix by the one index that the other operand's rows have", near_miss=True
        )
    if product.scales:
        if any(scale.uses(*product.own_indices(0)) and scale.uses(*product.own_indices(1)) for scale in product.scales):
            raise Misfit("one of its block scales depends on both the row and the column", near_miss=True)
        if block % (256 // product.types[0].bits) or not body.dtype.is_float:
            raise Misfit(
                f"scales must be floats that hold for a multiple of {256 // product.types[0].bits} terms",
                near_miss=True,
            )
    product = _with_conversion(product, target) if target.converts else product
    return product if not has_one_side or _is_a_narrow_matrix_times_a_vector(product, target) else None


def _with_conversion(product: Product, target: Target) -> Product:
    """For the narrower operand, if either has one. Rows that are cut into groups have none."""
    found: list[Conversion | None] = [None, None]
    for side, (operand, dtype) in enumerate(zip(product.operands, product.types, strict=True)):
        is_grouped = product.group is not None and operand.uses(product.group.args[0])
        if len(product.depth) == 1 and not is_grouped and not stored_read(operand, dtype):
            found[side] = conversion_of(operand, dtype, product.own_indices(side), product.depth[0], target.facts)
    a, b = found
    return replace(product, conversions=(a, None) if a and (not b or a.bits < b.bits) else (None, b))


def _is_a_narrow_matrix_times_a_vector(product: Product, target: Target) -> bool:
    """The ordinary cores keep up with memory on whole bytes, but not on less."""
    conversion = product.conversions[0] or product.conversions[1]
    if conversion is None or conversion.bits >= 8 or product.group:
        return False
    sides = (min(points([index], sizes) for index in (conversion.line, conversion.term)) for sizes in target.sizes)
    return min(sides) >= _SHORTEST_NARROW_SIDE


def _between_limits(whole: Expr, limits: Limits, target: Target) -> Product | None:
    product = product_of(whole, replace(target, converts=False))
    if product is None or product.limits:
        return None
    product = replace(product, limits=limits)
    sides = (min(points(product.own_indices(side), sizes) for side in (0, 1)) for sizes in target.sizes)
    if max(sides) < _SHORTEST_SIDE:
        return None
    if product.types[0].bits != 16 or product.scales or product.group:
        reason = "a sum over a part of an axis needs operands of bf16 or f16, with no block scales and no `segment`"
        raise Misfit(reason, near_miss=True)
    return product


def _merged_depth(reduction: Expr, target: Target) -> tuple[Expr, tuple[Expr, ...]]:
    """Joins `for g for j`, used as `128 * g + j`, into one index."""
    if len(reduction.bound) == 2:
        for outer, inner in (reduction.bound, reduction.bound[::-1]):
            joined = polynomial(outer) * polynomial(inner.extent) + polynomial(inner)
            whole = make.index(inner.name, make.apply(Op.MULTIPLY, outer.extent, inner.extent))
            subscripts = {s for read in find(Form.READ, reduction.body) for s in read.args if s.uses(inner)}
            if inner.extent.op is Form.CONST and all(polynomial(s) == joined for s in subscripts):
                body = replace_nodes(
                    reduction.body,
                    dict.fromkeys(subscripts, whole) | {inner: make.apply(Op.MODULO, whole, inner.extent)},
                )
                return substitute(body, {outer.name: make.apply(Op.FLOOR_DIVIDE, whole, inner.extent)}), (whole,)
    return reduction.body, reduction.bound


def _block_scales(factors: list[Expr], depth: tuple[Expr, ...]) -> tuple[int, dict[Expr, Expr]]:
    """The terms in a block, and the factors that are constant within one, rewritten to use its number."""
    if len(depth) == 2 and depth[1].extent.op is Form.CONST:
        block, steps = depth[1].extent.integer, {depth[0]: BLOCK}
    else:
        quotients = {
            e: c for e in find(Op.FLOOR_DIVIDE, *factors) if (c := positive_divisor(e)) and (e.args[0],) == depth
        }
        block = min(quotients.values(), default=1)
        steps = {e: make.apply(Op.FLOOR_DIVIDE, BLOCK, c // block) for e, c in quotients.items() if c % block == 0}
    rewritten = {factor: replace_nodes(factor, steps) for factor in factors}
    scales = {factor: scale for factor, scale in rewritten.items() if not scale.uses(*depth)}
    return block, scales if len([factor for factor in factors if factor not in scales]) >= 2 else {}


def operand_types(a: Expr, b: Expr, total: DType, target: Target) -> tuple[DType, DType]:
    own = make.stored_type(a), make.stored_type(b)
    if total in (F32, I32, I64):
        if multiplies(*own) and (own[0] not in FP8 or target.arch.has_fp8_mma):
            return own
        whole = not (a.dtype.is_float or b.dtype.is_float)
        choices = [(x, y) for x in (I8, U8) for y in (I8, U8)] if whole else []
        if total is F32:
            choices += [(dtype, dtype) for dtype in (*(t for t in own if t in (BF16, F16, TF32)), BF16, F16)]
        for types in choices:
            if holds_exactly(types[0], a) and holds_exactly(types[1], b):
                return types
    fix = (
        ""
        if total is F64 or total.is_integer
        else "; cast both operands to one of bf16, f16 or tf32, as in `tf32(x[m, k])`"
    )
    wide = f", summed in {total}" if total not in (F32, I32, I64) else ""
    raise Misfit(f"tensor cores do not multiply {own[0]} by {own[1]}{wide}{fix}", near_miss=True)


def stored_read(operand: Expr, dtype: DType) -> Expr | None:
    """The read, if the operand is nothing more than one. TMA itself rounds f32 to tf32."""
    if dtype is TF32 and operand.op is Form.CAST and operand.cast_to is TF32:
        operand, dtype = operand.args[0], F32
    return operand if operand.op is Form.READ and operand.tensor.dtype is dtype else None


def stored_operand(
    operand: Expr,
    dtype: DType,
    order: list[Expr],
    pickers: dict[Expr, Expr],
    name: str,
    target: Target,
    kept: Sequence[Expr] = (),
) -> tuple[Statement, Expr]:
    """A statement that stores the operand, and the read that stands for it.

    `pickers` gives the extents of subexpressions, such as an expert's number, that get an axis of their own.
    Of `order`, it has an axis for the indices that it uses, and for those that are `kept`.
    """
    fresh = {picker: make.index(target.fresh_name("pick"), extent) for picker, extent in pickers.items()}
    value = replace_nodes(operand, fresh)
    subscripts = [*fresh, *(index for index in order if value.uses(index) or index in kept)]
    indices = tuple(fresh.get(subscript, subscript) for subscript in subscripts)
    if len(indices) > MAX_AXES:
        raise Misfit(f"an operand depends on more than {MAX_AXES} indices")
    shape = tuple(index.extent for index in indices)
    tensor = Tensor(target.fresh_name(name), F32 if dtype is TF32 else dtype, shape, Role.INTERMEDIATE)
    read = make.read(tensor, subscripts)
    text = f"{show(make.read(tensor, indices))} = {show(value, depth=6)}"
    return Statement(tensor, indices, indices, value, text=text), make.cast(read, dtype)


def quiet_product_of(value: Expr, target: Target) -> Product | None:
    try:
        return product_of(value, target)
    except Misfit:
        return None


def is_direct(product: Product, side: int, target: Target) -> bool:
    """Whether the tensor cores can read the operand where it lies."""
    read = stored_read(product.operands[side], product.types[side])
    if read is None:
        return product.conversions[side] is not None
    own = sorted(product.own_indices(side), key=lambda i: max(n for n, s in enumerate(read.args) if s.uses(i)))
    is_strided = all(span_of(read.tensor, read.args, index, target.facts) for index in (*own[-1:], *product.depth))
    return is_strided or gathered(product, side, target) is not None


def gathered(product: Product, side: int, target: Target) -> Gather | None:
    """If a feed can pick the operand's rows. Only TMA rounds to tf32 for wgmma."""
    read = stored_read(product.operands[side], product.types[side])
    if not read or target.is_plain or product.limits or product.depth[1:] or product.types[side] is TF32:
        return None
    own = product.own_indices(side)
    return gather_of(read, own, product.depth[0], target.facts) if own else None
