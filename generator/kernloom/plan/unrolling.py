"""Turns a reduction with a short, fixed index into one for each of its values, so that they share their reads."""

from collections.abc import Sequence
from dataclasses import replace

from kernloom.language import make
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, Statement, Tensor, find, substitute
from kernloom.plan.convolution.recognition import convolution_of
from kernloom.plan.lowering import scratch_statement
from kernloom.plan.model import Target
from kernloom.plan.products import quiet_product_of

_MOST_VALUES, _LEAST_TERMS = 4, 1024


def with_short_indices_unrolled(statements: Sequence[Statement], leave: set[Tensor], target: Target) -> list[Statement]:
    """As for the taps in the gradient of a window's weights. `leave` names the statements to pass over."""
    result = []
    for statement in statements:
        index = None if statement.target in leave or statement.slices else _short_index(statement, target)
        result += _unrolled(statement, index, target) if index else [statement]
    return result


def _short_index(statement: Statement, target: Target) -> Expr | None:
    total = statement.value
    if total.op is not Form.REDUCE or target.has_schedules:
        return None
    terms = target.facts.count(total.bound)
    if terms.op is Form.CONST and terms.integer < _LEAST_TERMS:
        return None
    for index in statement.indices:
        if index.extent.op is Form.CONST and 1 < index.extent.integer <= _MOST_VALUES:
            shared = total.body.free - {index.name}
            if total.uses(index) and any(read.free == shared for read in find(Form.READ, total.body)):
                is_product = quiet_product_of(total, target) or convolution_of(total, target.for_a_trial())
                return None if is_product else index
    return None


def _unrolled(statement: Statement, index: Expr, target: Target) -> list[Statement]:
    others, parts = tuple(each for each in statement.indices if each is not index), []
    for value in range(index.extent.integer):
        total = target.facts.simplify(substitute(statement.value, {index.name: make.const(value)}))
        parts.append(
            scratch_statement(target.fresh_name(f"{statement.target.name}_at{value}"), others, total, statement)
        )
    picked = make.read(parts[0].target, others)
    for value, part in enumerate(parts[1:], 1):
        picked = make.select(make.apply(Op.EQUAL, index, value), make.read(part.target, others), picked)
    return [*parts, replace(statement, value=picked)]
