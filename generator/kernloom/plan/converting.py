"""Finds the products whose computed operand need not be expanded in memory, and the calls for which that pays."""

from collections.abc import Sequence
from dataclasses import replace

from kernloom.language import make
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, Statement, Tensor, find, replace_nodes, without_dead
from kernloom.plan.lowering import inlined
from kernloom.plan.matmul.match import Matmul
from kernloom.plan.model import Target
from kernloom.plan.products import quiet_product_of
from kernloom.spec.model import Role

# Each tile converts its operand anew. With more lines on the other side, expanding it once costs less.
_MOST_OTHER_LINES = 512
_LEAST_WIDE_LINES = 32  # of each batch. A stored operand can make one side of several


def converts(statement: Statement, target: Target, under_bits: int = 64) -> bool:
    product = quiet_product_of(statement.value, target)
    return bool(product and any(each and each.bits < under_bits for each in product.conversions))


def with_conversions_inlined(statements: Sequence[Statement], leave: set[Tensor], target: Target) -> list[Statement]:
    """A product that can convert a stored operand reads the narrow data instead."""
    pointwise = {s.target: s for s in statements if s.target.role is Role.INTERMEDIATE and _is_pointwise(s)}

    def reading_narrow_data(statement: Statement) -> Statement:
        if statement.value.op is not Form.REDUCE or statement.target in leave:
            return statement
        for read in (read for read in find(Form.READ, statement.value) if read.tensor in pointwise):
            value = replace_nodes(statement.value, {read: inlined(pointwise[read.tensor], read.args, target.facts)})
            trial = replace(statement, value=target.facts.simplify(value))
            if converts(trial, target, read.tensor.dtype.bits) and not converts(statement, target):
                return trial
        return statement

    return without_dead([reading_narrow_data(statement) for statement in statements])


def _is_pointwise(statement: Statement) -> bool:
    return not statement.value.bound and not statement.scatters


def pays_to_convert(problem: Matmul, target: Target) -> Expr:
    """The condition on a call's sizes."""
    conversions = [each for total in problem.sums for each in (total.a.conversion, total.b.conversion) if each]
    if not conversions:
        return make.TRUE
    other = problem.columns if any(total.a.conversion for total in problem.sums) else problem.rows
    most = make.const(_MOST_OTHER_LINES)
    if problem.group:
        most = make.apply(Op.MULTIPLY, most, problem.group.tensor.shape[0])
    lines = make.product(index.extent for index in other)
    are_few = make.TRUE if target.facts.at_most(lines, most) else make.apply(Op.AT_MOST, lines, most)
    wide = [each for each in conversions if each.bits >= 16 and problem.batch]
    fill_tiles = (make.apply(Op.AT_MOST, _LEAST_WIDE_LINES, each.line.extent) for each in wide)
    return make.conjunction([are_few, *fill_tiles, problem.needs, *(conversion.needs for conversion in conversions)])
