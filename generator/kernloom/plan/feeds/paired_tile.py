"""4-bit levels that become 16-bit operands two at a time, where 16-bit arithmetic gives the expression's very value."""

import math
from dataclasses import dataclass, replace
from typing import Self

from kernloom.hardware.dtypes import BF16, E2M1, E8M0, F16, F32, I4, I32, U4, DType
from kernloom.language import make
from kernloom.language.kinds import Form, Op
from kernloom.language.ranges import integer_range
from kernloom.language.tree import Expr, find, is_const, replace_nodes, walk
from kernloom.plan.conversion import Conversion
from kernloom.plan.factors import holds_exactly, unwidened
from kernloom.plan.feeds.converted_tile import ConvertedTile, unrounded, with_block_values, without_guard
from kernloom.plan.feeds.tile import TileRequest
from kernloom.plan.fusion import approximated

_LEAST_BF16_EXPONENT = -133
_ONE, _ZERO = make.const(1, F32), make.const(0, F32)


@dataclass(frozen=True)
class PairedTile(ConvertedTile):
    """Its `values` are the bias, scale and addend of `(level + bias) * scale + addend`, with narrow.cuh's levels."""

    template = "feeds/paired_tile"
    level_type: DType = U4

    @classmethod
    def plan(cls, request: TileRequest) -> Self | None:
        conversion, dtype = request.conversion, request.tile.dtype
        if not conversion or dtype not in (BF16, F16):
            return None
        value = unrounded(without_guard(conversion)[0], dtype)
        if not (found := _level_in(value, conversion, dtype)):
            return None
        level, level_type = found
        scaled, addend = _apart(value, (Op.ADD, Op.SUBTRACT), level, _ZERO, dtype)
        shifted, scale = _apart(scaled, (Op.MULTIPLY,), level, _ONE, dtype)
        bias = _bias(shifted, level, level_type, dtype)
        if bias is None or any(map(conversion.changes_with_each_term, (bias, scale, addend))):
            return None
        general = super().plan(request)
        return general and replace(
            with_block_values(general, approximated([bias, scale, addend], [])), level_type=level_type
        )

    @property
    def is_scaled(self) -> bool:
        return self.values[1:] != [_ONE, _ZERO]

    @property
    def operations(self) -> int:
        return 3


def _level_in(value: Expr, conversion: Conversion, dtype: DType) -> tuple[Expr, DType] | None:
    read, count = conversion.read, conversion.terms_in_one
    if read.tensor.dtype.is_packed:
        return (read, read.tensor.dtype) if read.tensor.dtype is not E2M1 or dtype is BF16 else None
    if not read.dtype.is_integer or 4 * count != read.tensor.dtype.bits or conversion.lines_in_one > 1:
        return None
    places = [make.apply(Op.MODULO, conversion.term, count), make.apply(Op.BIT_AND, conversion.term, count - 1)]

    def takes_nibbles_in_order(shift: Expr) -> bool:
        at_each = (replace_nodes(shift, dict.fromkeys(places, make.const(n))) for n in range(count))
        return all(is_const(make.refold(each), 4 * n) for n, each in enumerate(at_each))

    for masked in [*find(Op.BIT_AND, value), *find(Op.MODULO, value)]:
        word, mask = masked.args
        if is_const(mask, 15 if masked.op is Op.BIT_AND else 16) and word.op is Op.SHIFT_RIGHT:
            source = word.args[0].body if word.args[0].op is Form.CAST and word.dtype.bits == 64 else word.args[0]
            if source is read and takes_nibbles_in_order(word.args[1]):
                return masked, U4
    return None


def _apart(value: Expr, ops: tuple[Op, ...], level: Expr, neutral: Expr, dtype: DType) -> tuple[Expr, Expr]:
    """The operand that holds the level, and the other one, if that is a value of the type."""
    if value.op in ops and value.dtype is F32:
        for own, other in (value.args, value.args[::-1])[: 1 if value.op is Op.SUBTRACT else 2]:
            if level not in walk(other) and _is_exact(dtype, other):
                return own, make.apply(Op.NEGATE, other) if value.op is Op.SUBTRACT else other
    return value, neutral


def _is_exact(dtype: DType, value: Expr) -> bool:
    if value.op is Form.CONST:
        fraction, exponent = math.frexp(value.number)
        return abs(exponent) < 14 and (fraction * 2**dtype.precision).is_integer()
    if value.op is Op.EXP2 and (exponent_of := unwidened(value.args[0])).dtype.is_integer:
        return dtype is BF16 and integer_range(exponent_of)[0] >= _LEAST_BF16_EXPONENT
    return holds_exactly(dtype, unwidened(value)) or (dtype is BF16 and make.stored_type(value) is E8M0)


def _offset(value: Expr, level: Expr) -> Expr | None:
    """The integer that the value is above the level."""
    if (value := unwidened(value)) is level:
        return make.const(0, I32)
    if value.op not in (Op.ADD, Op.SUBTRACT) or unwidened(value.args[0]) is not level or value.dtype.kind == "unsigned":
        return None
    other = unwidened(value.args[1])
    if other.op is Form.CONST and abs(other.number) < 1 << 16 and other.number == int(other.number):
        other = make.const(other.number, I32)
    if other.dtype is not I32:
        return None
    return make.apply(Op.NEGATE, other) if value.op is Op.SUBTRACT else other


def _bias(value: Expr, level: Expr, level_type: DType, dtype: DType) -> Expr | None:
    """An integer level arrives less a constant, chosen so that the type holds that less any byte."""
    if level_type is E2M1:
        return _ZERO if value is level else None
    if (offset := _offset(value, level)) is None:
        return None
    largest = 1 << dtype.precision
    taken_off = largest // 2 + (7 if level_type is I4 else 15)
    low, high = integer_range(offset)
    if low + level_type.lowest < -largest or high + taken_off > largest:
        return None
    return make.cast(make.apply(Op.ADD, offset, taken_off), F32)
