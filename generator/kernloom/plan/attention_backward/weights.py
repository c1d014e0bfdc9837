"""Makes a weight cheap: its mask becomes a range of steps, and its exponential one multiply-add and one power."""

import math
from collections.abc import Sequence

from kernloom.hardware.dtypes import F32
from kernloom.language import make
from kernloom.language.facts import Facts
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, find, is_const, node, rewrite, walk
from kernloom.plan.attention.mask import KeyRange, key_range, negated, unmasked
from kernloom.plan.attention_backward.candidates import EXPONENTIALS
from kernloom.plan.factors import factors_of, partition

_LARGEST_ORDINARY_SCORE = 1e4


def _conditions_for(root: Expr) -> list[Expr]:
    """The value is zero unless all of them hold."""
    found: dict[Expr, list[Expr]] = {}
    for expr in walk(root):
        below = [found[arg] for arg in expr.args]
        conditions: list[Expr] = []
        if expr.op is Form.SELECT and is_const(expr.args[2], 0):
            conditions = [expr.args[0], *below[1]]
        elif expr.op is Form.SELECT and is_const(expr.args[1], 0):
            conditions = [negated(expr.args[0]), *below[2]]
        elif expr.op in (Form.SELECT, Op.ADD, Op.SUBTRACT):
            conditions = [each for each in below[-2] if each in below[-1]]
        elif expr.op is Op.MULTIPLY:
            conditions = below[0] + below[1]
        elif expr.op in (Op.DIVIDE, Op.NEGATE, Form.CAST):
            conditions = below[0]
        elif expr.op in EXPONENTIALS:
            power = expr.args[0]
            conditions = unmasked(power.args[0] if power.op is Op.SUBTRACT else power)[1]
        found[expr] = list(dict.fromkeys(term for each in conditions for term in make.terms_of(Op.AND, each)))
    return found[root]


def _given(root: Expr, known: set[Expr]) -> Expr:
    def rest_of(condition: Expr) -> Expr:
        return make.conjunction(term for term in make.terms_of(Op.AND, condition) if term not in known)

    def rule(expr: Expr) -> Expr:
        if expr.op is not Form.SELECT:
            return expr
        condition, then, otherwise = expr.args
        return (
            otherwise if rest_of(negated(condition)) is make.TRUE else make.select(rest_of(condition), then, otherwise)
        )

    return rewrite(root, rule)


def without_mask(weights: Sequence[Expr], step: Expr, member: Expr, facts: Facts) -> tuple[list[Expr], KeyRange]:
    """The weights as they are within a range of steps, outside which all are zero."""
    first, *others = map(_conditions_for, weights)
    steps, settled = KeyRange(), set()
    for term in (term for term in first if all(term in each for each in others) and not term.uses(member)):
        found = key_range(term, step, facts)
        bounds = found.only_if(found.holds)
        steps &= KeyRange(bounds.low, bounds.high)
        if found.exact and found.holds is make.TRUE:
            settled.add(term)
    return [_given(weight, settled) for weight in weights], steps


def _scaled(value: Expr, factor: Expr) -> Expr:
    """With the factors that all scores share multiplied first."""
    if value.op is Form.SELECT:
        return make.select(value.args[0], *(_scaled(each, factor) for each in value.args[1:]))
    shared, own = partition(factors_of(value), lambda each: not each.free)
    return make.product([make.product([*shared, factor], F32), *own], F32)


def with_scale_folded(weight: Expr) -> Expr:
    """In (dot - delta) * p * scale, the difference takes the scale at no cost, as a multiply-add."""
    shared, own = partition(factors_of(weight), lambda each: not each.free)
    for position, factor in enumerate(own):
        is_sum = factor.op in (Op.ADD, Op.SUBTRACT) and factor.dtype is F32
        if shared and is_sum and factor.args[0].op is Form.VARIABLE and not find(Form.VARIABLE, factor.args[1]):
            scale = make.product(shared, F32)
            own[position] = make.apply(factor.builtin, *(make.apply(Op.MULTIPLY, term, scale) for term in factor.args))
            return make.product(own, F32)
    return weight


def _may_hold_a_finite_mask(score: Expr) -> bool:
    """An added term or a large constant, which may be as low as the lowest float."""
    for expr in walk(score, skip=lambda each: each.op is Op.TANH or not each.dtype.is_float):
        is_large = expr.op is Form.CONST and _LARGEST_ORDINARY_SCORE < abs(expr.number) < math.inf
        if expr.dtype.is_float and (is_large or expr.op in (Op.ADD, Op.SUBTRACT)):
            return True
    return False


def in_base_two(root: Expr) -> Expr:
    """For exp(score - logsumexp). The second then takes its change of base once for a whole row."""
    log2_e = make.const(math.log2(math.e), F32)

    def rule(expr: Expr) -> Expr:
        if expr.op is Op.EXP_BELOW:
            score, top = expr.args
            is_infinite = make.apply(Op.EQUAL, make.apply(Op.ABS, top), make.const(math.inf, top.dtype))
            top = make.select(is_infinite, make.const(0, top.dtype), top)
        elif expr.op is Op.EXP and expr.args[0].op is Op.SUBTRACT:
            score, top = expr.args[0].args
        else:
            return expr
        if expr.dtype is not F32 or find(Form.VARIABLE, top):
            return expr
        if _may_hold_a_finite_mask(score):  # scaled apart, the two could overflow, or round and no longer cancel
            return node(Op.EXP2, F32, make.apply(Op.MULTIPLY, make.apply(Op.SUBTRACT, score, top), log2_e))
        base = make.apply(Op.MULTIPLY, top, make.apply(Op.NEGATE, log2_e))
        return node(Op.EXP2, F32, make.apply(Op.ADD, _scaled(score, log2_e), base))

    return rewrite(root, rule)
