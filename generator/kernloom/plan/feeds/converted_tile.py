"""Data that arrives by TMA as it is, and that an expression turns into the MMA's operand in registers."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, TypeVar

from kernloom.hardware.descriptor import OperandTile
from kernloom.hardware.dtypes import F32, DType
from kernloom.language import make
from kernloom.language.kinds import Form, Op
from kernloom.language.ranges import Ranges
from kernloom.language.tree import Expr, accesses, find, is_guarded, replace_nodes, rewrite, walk
from kernloom.plan.conversion import ASSUMED_BLOCK, Conversion
from kernloom.plan.costs import instructions
from kernloom.plan.factors import holds_exactly
from kernloom.plan.feeds.block_values import BlockValues
from kernloom.plan.feeds.feed import Feed, Source
from kernloom.plan.feeds.term_values import TermValues
from kernloom.plan.feeds.tile import Overhang, TileRequest
from kernloom.plan.feeds.tma_tile import TmaTile
from kernloom.plan.fusion import approximated
from kernloom.plan.operands import swizzle_width
from kernloom.plan.structs import Settings

_LARGEST_OFFSET = 1 << 20  # that can be added to a bias without rounding
_OPERATIONS_TO_UNPACK = 2


@dataclass(frozen=True)
class ConvertedTile(TmaTile):
    """As a TmaTile, it is the narrow data's."""

    template = "feeds/converted_tile"
    source = Source.REGISTERS
    conversion: Conversion
    operand: OperandTile
    values: list[Expr]  # one, not yet rounded, with variables for the narrow element and what `block_values` brings
    terms: Expr  # of the tile's matrix. Those from here on are zeros
    block_values: BlockValues
    term_values: TermValues

    @classmethod
    def plan(cls, request: TileRequest) -> Self | None:
        if not (conversion := request.conversion):
            return None
        narrow = TmaTile.plan(_narrow_request(request, conversion))
        assert narrow
        whole, terms = without_guard(conversion)
        known = (d.integer if d.op is Form.CONST else ASSUMED_BLOCK for d in conversion.divisors)
        block_values = BlockValues(
            name=f"{request.name}_blocks",
            conversion=conversion,
            values={},
            start=request.start + narrow.stage_bytes,
            lines=request.lines,
            depth=request.tile.depth,
            block=math.gcd(request.tile.depth, *known),
        )
        box = replace(narrow.box, l2_promotion=256)  # it is read once, so memory should send ahead
        helpers = block_values, TermValues(f"{request.name}_terms", conversion, {}, 0, request.tile.depth)
        feed = cls(request.name, narrow.request, box, False, False, conversion, request.tile, [], terms, *helpers)
        value = _of_variables(unrounded(whole, request.tile.dtype), conversion, request.name)
        return with_block_values(feed, approximated([value], []))

    @property
    def helpers(self) -> list[Feed]:
        return [helper for helper in (self.block_values, self.term_values) if helper.values]

    @property
    def needs(self) -> Expr:
        return self.conversion.needs

    @property
    def stage_bytes(self) -> int:
        return super().stage_bytes + sum(helper.stage_bytes for helper in self.helpers)

    @property
    def bits(self) -> float:
        return self.conversion.bits

    @property
    def operations(self) -> int:
        return _OPERATIONS_TO_UNPACK + sum(map(instructions, walk(*self.values)))

    @property
    def settings(self) -> Settings:
        shared = {"lines_in_one": self.conversion.lines_in_one, "terms_in_one": self.conversion.terms_in_one}
        return {**super().settings, **shared}

    @property
    def expressions(self) -> list[Expr]:
        return [*super().expressions, *self.values, self.terms]

    @property
    def headers(self) -> list[str]:
        return [*super().headers, "narrow"]


def _narrow_request(request: TileRequest, conversion: Conversion) -> TileRequest:
    dtype, schedule = conversion.stored.tensor.dtype, request.schedule
    lines, depth = request.lines // conversion.lines_in_one, request.tile.depth // conversion.terms_in_one
    rows, columns = (lines, depth) if conversion.k_major else (depth, lines)
    if rows % 8 or columns * dtype.bytes % 16:
        raise schedule.refuse("tile", f"this tile holds too little of `{conversion.read.tensor.name}` for TMA")
    tile = OperandTile(dtype, lines, depth, conversion.k_major, swizzle_width(schedule, [], columns * dtype.bytes))
    return replace(request, view=conversion.stored, tile=tile, lines=lines, overhang=Overhang.ZEROS, conversion=None)


def without_guard(conversion: Conversion) -> tuple[Expr, Expr]:
    """The value, and the terms. A matrix that does not exist, such as that of expert -1, has none."""
    value, terms = conversion.value, conversion.term.extent
    if not is_guarded(value):
        return value, terms
    condition, inside, _ = value.args
    if condition.uses(conversion.line, conversion.term):
        return value, terms
    return inside, make.select(condition, terms, make.ZERO)


def _of_variables(value: Expr, conversion: Conversion, name: str) -> Expr:
    varying = (conversion.line, conversion.term)
    narrow = make.variable(f"{name}_narrow", conversion.read.dtype, *varying)
    if conversion.read.dtype.is_integer and conversion.read.tensor.dtype.bits <= 8:
        biased, bias = (make.variable(f"{name}_{part}", F32, *varying) for part in ("biased", "bias"))
        value = rewrite(value, lambda expr: _from_biased(expr, conversion.read, biased, bias))
    return replace_nodes(value, {conversion.read: narrow})


_Converted = TypeVar("_Converted", bound=ConvertedTile)


def with_block_values(feed: _Converted, values: list[Expr]) -> _Converted:
    """Gives it these values, with a variable for each largest part that holds for a whole block, or for all lines."""
    conversion, name = feed.conversion, feed.name
    varying = (conversion.line, conversion.term)

    def is_early(expr: Expr) -> bool:
        is_loaded = expr.dtype.bits <= 32 and any(read.uses(*varying) for read in accesses(expr))
        return is_loaded and not conversion.changes_with_each_term(expr)

    def is_of_a_term(expr: Expr) -> bool:
        is_loaded = expr.dtype.bits == 32 and any(read.uses(conversion.term) for read in accesses(expr))
        return is_loaded and not expr.uses(conversion.line)

    def taken_out(kind: str, is_wanted: Callable[[Expr], bool]) -> dict[Expr, Expr]:
        found = filter(is_wanted, walk(*values, skip=is_wanted))
        variables = {expr: make.variable(f"{name}_{kind}{n}", expr.dtype, *varying) for n, expr in enumerate(found)}
        values[:] = (replace_nodes(value, variables) for value in values)
        return {variable: expr for expr, variable in variables.items()}

    values = list(values)
    blocks = replace(feed.block_values, values=taken_out("block", is_early))
    terms = replace(feed.term_values, values=taken_out("term", is_of_a_term), start=blocks.start + blocks.stage_bytes)
    return replace(feed, values=values, block_values=blocks, term_values=terms)


def unrounded(value: Expr, dtype: DType) -> Expr:
    """Packing it into a register rounds it."""
    if value.op is Form.CAST and value.cast_to is dtype:
        source = value.args[0]
        if source.dtype is value.dtype or (dtype.is_float and holds_exactly(F32, source)):
            return make.cast(source, value.dtype)
    return make.cast(value, F32) if dtype.is_float else value


def _from_biased(expr: Expr, read: Expr, biased: Expr, bias: Expr) -> Expr:
    """Set into an f32's fraction, a small integer is that plus a bias. One subtraction takes off a zero point too."""
    if expr.op is not Form.CAST or expr.dtype is not F32 or not expr.args[0].dtype.is_integer:
        return expr
    whole = expr.args[0]
    if whole.op in (Op.ADD, Op.SUBTRACT) and whole.args[0] is read and read not in find(Form.READ, whole.args[1]):
        if Ranges().magnitude(whole.args[1]) > _LARGEST_OFFSET:
            return expr
        bias = make.apply(Op.SUBTRACT if whole.op is Op.ADD else Op.ADD, bias, make.cast(whole.args[1], F32))
    elif whole is not read:
        return expr
    return make.cast(make.apply(Op.SUBTRACT, biased, bias), expr.cast_to)
