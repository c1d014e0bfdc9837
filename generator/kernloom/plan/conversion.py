"""Operands that are an expression of one matrix, such as 4-bit weights with their scales."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernloom.hardware.dtypes import U8, DType
from kernloom.language import make
from kernloom.language.algebra import is_size, positive_divisor
from kernloom.language.facts import Facts
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, accesses, find, replace_nodes, walk
from kernloom.plan.costs import instructions
from kernloom.plan.views import Span, View, span_of
from kernloom.spec.model import Role

LEAST_BLOCK = 16  # terms. A thread's part of an MMA's operand never spans two such blocks
ASSUMED_BLOCK = 32  # divides the terms that share a scale, where only the call knows their number
_LONGEST_OF_WIDE_DATA = 32  # instructions


@dataclass(frozen=True)
class Conversion:
    value: Expr
    read: Expr  # of the narrow data
    line: Expr  # the index of the product's rows or columns
    term: Expr
    stored: View  # of the narrow data as it lies, with packed elements as bytes
    k_major: bool
    lines_in_one: int  # that share an element of `stored`
    terms_in_one: int
    divisors: tuple[Expr, ...]  # of the term, in the subscripts of scales and the like

    @property
    def bits(self) -> float:
        """For each element of the operand."""
        return self.stored.tensor.dtype.bits / self.lines_in_one / self.terms_in_one

    @property
    def needs(self) -> Expr:
        unknown = (divisor for divisor in self.divisors if divisor.op is not Form.CONST)
        return make.conjunction(make.divides(ASSUMED_BLOCK, divisor) for divisor in unknown)

    @property
    def view(self) -> View:
        """With the operand's own indices."""
        axes = (self.stored.rows[0].axis, self.stored.columns[0].axis)
        line_axis, term_axis = axes if self.k_major else axes[::-1]
        lines, terms = (Span(line_axis, self.line, make.ZERO),), (Span(term_axis, self.term, make.ZERO),)
        return View(self.read.tensor, self.stored.outer, lines, terms)

    def changes_with_each_term(self, expr: Expr) -> bool:
        quotients = [make.apply(Op.FLOOR_DIVIDE, self.term, divisor) for divisor in self.divisors]
        return replace_nodes(expr, dict.fromkeys(quotients, make.ZERO)).uses(self.term)


def conversion_of(operand: Expr, dtype: DType, own: Sequence[Expr], term: Expr, facts: Facts) -> Conversion | None:
    """`own` are the indices that the other operand lacks."""
    quotients = (each for each in find(Op.FLOOR_DIVIDE, operand) if each.args[0] is term)
    divisors = tuple(each.args[1] for each in quotients if _may_span_a_block(each.args[1]))
    found = (_around(read, operand, own, term, divisors, facts) for read in find(Form.READ, operand))
    conversion = max(filter(None, found), key=lambda each: (len(each.read.free), each.bits), default=None)
    if conversion is None or dtype.bits > 16 or find(Form.LOOP, operand):
        return None
    if conversion.bits >= dtype.bits and not _saves_a_copy(conversion):
        return None
    # Any other matrix would be read from memory one element at a time.
    rest = replace_nodes(operand, {conversion.read: make.variable("narrow", conversion.read.dtype)})
    if any(read.uses(conversion.line) and conversion.changes_with_each_term(read) for read in accesses(rest)):
        return None
    return conversion


def _saves_a_copy(conversion: Conversion) -> bool:
    """What computes an intermediate can store the operand in its place, unless several operands share it."""
    operand, read = conversion.value, conversion.read
    for_each_element = (each for each in walk(operand) if each.uses(conversion.line) and each.uses(conversion.term))
    is_brief = sum(map(instructions, for_each_element)) <= _LONGEST_OF_WIDE_DATA
    return is_brief and (read.tensor.role is not Role.INTERMEDIATE or read.free < operand.free)


def _may_span_a_block(divisor: Expr) -> bool:
    if divisor.op is Form.CONST:
        return divisor.integer > 0 and divisor.integer % LEAST_BLOCK == 0
    return is_size(divisor)


def _around(
    read: Expr, operand: Expr, own: Sequence[Expr], term: Expr, divisors: tuple[Expr, ...], facts: Facts
) -> Conversion | None:
    tensor = read.tensor
    terms = _stored_span(read, term, facts)
    spans = {index: found for index in own if (found := _stored_span(read, index, facts))}
    if not terms or not spans or tensor.dtype.bits > 32 or tensor.rank > 5:
        return None
    line = max(spans, key=lambda index: spans[index][0].axis)
    (line_span, lines_in_one), (term_span, terms_in_one) = spans[line], terms
    rows, columns = sorted((line_span, term_span), key=lambda span: span.axis)
    if columns.axis != tensor.rank - 1 or rows.axis == columns.axis or lines_in_one * terms_in_one > 32:
        return None
    outer = tuple((axis, at) for axis, at in enumerate(read.args) if axis not in (rows.axis, columns.axis))
    stored = View(replace(tensor, dtype=U8) if tensor.dtype.is_packed else tensor, outer, (rows,), (columns,))
    return Conversion(operand, read, line, term, stored, columns is term_span, lines_in_one, terms_in_one, divisors)


def _stored_span(read: Expr, index: Expr, facts: Facts) -> tuple[Span, int] | None:
    """The stored elements that an index runs through, and how many of its values share each."""
    axes = [axis for axis, subscript in enumerate(read.args) if subscript.uses(index)]
    if len(axes) != 1:
        return None
    (axis,) = axes
    subscript, is_packed = read.args[axis], read.tensor.dtype.is_packed and axis == read.tensor.rank - 1
    if not is_packed and (span := span_of(read.tensor, read.args, index, facts)):
        return span, 1
    is_quotient = subscript.op is Op.FLOOR_DIVIDE and subscript.args[0] is index and not is_packed
    sharing = positive_divisor(subscript) if is_quotient else 2 if subscript is index else None
    if sharing not in (2, 4, 8, 16, 32) or not facts.within(subscript, read.tensor.shape[axis]):
        return None
    return Span(axis, make.index(index.name, make.ceil_divide(index.extent, sharing)), make.ZERO), sharing
