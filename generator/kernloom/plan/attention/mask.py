"""Reads a mask as the range of keys that each query sees, so that kernels can skip the rest."""

import math
from dataclasses import dataclass, replace

from kernloom.hardware.dtypes import I64
from kernloom.language import make
from kernloom.language.algebra import Polynomial, polynomial, positive_divisor
from kernloom.language.facts import Facts
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, is_const, walk

MAX_EXTENT = 1 << 30  # a call refuses this many queries, keys or heads
_OPPOSITES = {Op.LESS: Op.AT_MOST, Op.AT_MOST: Op.LESS}
_BEYOND = make.const(1 << 62)
_NEAR = 1 << 40  # a few sums of values within this cannot wrap
_FAR = 1 << 50  # compared with any such sum, all values beyond this are alike


@dataclass(frozen=True)
class KeyRange:
    """low <= key < high. None is no bound. Unless it is `exact`, the mask also rules out keys inside it."""

    low: Expr | None = None
    high: Expr | None = None
    exact: bool = True
    holds: Expr = make.TRUE  # where this fails, the mask's arithmetic may wrap, and the bounds say nothing

    def __and__(self, other: "KeyRange") -> "KeyRange":
        low, high = (
            make.apply(op, a, b) if a and b else a or b
            for op, a, b in ((Op.MAX, self.low, other.low), (Op.MIN, self.high, other.high))
        )
        return KeyRange(low, high, self.exact and other.exact, make.conjunction([self.holds, other.holds]))

    def __or__(self, other: "KeyRange") -> "KeyRange":
        low, high = (
            make.apply(op, a, b) if a and b else None
            for op, a, b in ((Op.MIN, self.low, other.low), (Op.MAX, self.high, other.high))
        )
        one_sided = not (self.low or other.low) or not (self.high or other.high)
        return KeyRange(
            low, high, self.exact and other.exact and one_sided, make.conjunction([self.holds, other.holds])
        )

    def only_if(self, condition: Expr) -> "KeyRange":
        """Every key, where the condition fails."""
        low = self.low and make.select(condition, self.low, make.ZERO)
        return replace(self, low=low, high=self.high and make.select(condition, self.high, _BEYOND))


@dataclass(frozen=True)
class Mask:
    keys: KeyRange  # that may be seen
    also_seen: Expr  # what is left to test on every key
    seen_if_cut: Expr  # and in blocks that the range cuts, which are all blocks unless `keys.holds`
    untested_below: Expr | None  # keys from here on count as cut


def split_mask(score: Expr, key: Expr, facts: Facts) -> tuple[Expr, Mask]:
    """The score without its mask, and the mask."""
    score, conditions = unmasked(score)
    keys, untested, always, if_cut = KeyRange(), KeyRange(), [], []
    for condition in conditions:
        for term in make.terms_of(Op.AND, condition):
            found = key_range(term, key, facts)
            bounds = found.only_if(found.holds)
            keys &= KeyRange(bounds.low, bounds.high, holds=found.holds if found.exact else make.TRUE)
            if not found.exact and (sure := _surely_seen(term, key, facts)):
                untested &= sure
                if_cut.append(term)
            elif not found.exact:
                always.append(term)
            elif found.holds is not make.TRUE:
                if_cut.append(term)
    return score, Mask(keys, make.conjunction(always), make.conjunction(if_cut), untested.high)


def _surely_seen(condition: Expr, key: Expr, facts: Facts) -> KeyRange | None:
    """Of `j < L - S or tree[…]`, the first keys, which need no test."""
    ranges = (key_range(each, key, facts) for each in make.terms_of(Op.OR, condition) if each.uses(key))
    return next(
        (each for each in ranges if each.exact and each.holds is make.TRUE and each.high and not each.low), None
    )


def unmasked(score: Expr) -> tuple[Expr, list[Expr]]:
    if score.op is Form.SELECT:
        condition, then, otherwise = score.args
        for seen, masked, holds in ((then, otherwise, condition), (otherwise, then, negated(condition))):
            if is_const(masked, -math.inf):
                inner, conditions = unmasked(seen)
                return inner, [holds, *conditions]
    if score.op is Op.ADD:
        (a, first), (b, second) = map(unmasked, score.args)
        return b if is_const(a, 0) else a if is_const(b, 0) else make.apply(Op.ADD, a, b), first + second
    if score.op in (Op.MULTIPLY, Op.DIVIDE) and score.args[1].op is Form.CONST and 0 < score.args[1].number < math.inf:
        inner, conditions = unmasked(score.args[0])
        return make.apply(score.builtin, inner, score.args[1]), conditions
    return score, []


def negated(condition: Expr) -> Expr:
    if condition.op is Op.NOT:
        return condition.args[0]
    if condition.op in (Op.AND, Op.OR) and condition.depth < 12:
        return make.apply(Op.OR if condition.op is Op.AND else Op.AND, *map(negated, condition.args))
    if condition.op in _OPPOSITES and condition.args[0].dtype.is_integer:
        return make.apply(_OPPOSITES[condition.builtin], *reversed(condition.args))
    return make.apply(Op.EQUAL, *condition.args) if condition.op is Op.UNEQUAL else make.apply(Op.NOT, condition)


def key_range(condition: Expr, key: Expr, facts: Facts, depth: int = 0) -> KeyRange:
    unknown = KeyRange(exact=False)
    if depth > 8 or any(expr.op is Form.VARIABLE for expr in walk(condition)):
        return unknown
    if not condition.uses(key):
        return KeyRange(high=make.select(condition, _BEYOND, make.ZERO))
    if condition.op is Op.NOT and (opposite := negated(condition.args[0])).op is not Op.NOT:
        return key_range(opposite, key, facts, depth + 1)
    if condition.op in (Op.AND, Op.OR):
        a, b = (key_range(arg, key, facts, depth + 1) for arg in condition.args)
        for switch, other in zip(condition.args, (b, a), strict=True):
            if condition.op is Op.OR and not switch.uses(key) and a.exact and b.exact:
                return other.only_if(make.apply(Op.NOT, switch))
        return a & b if condition.op is Op.AND else a | b
    if condition.op not in (Op.LESS, Op.AT_MOST, Op.EQUAL) or condition.args[0].dtype is not I64:
        return unknown
    if all(arg.uses(key) for arg in condition.args):
        return unknown
    (left, left_holds), (right, right_holds) = (_side(arg, key, facts) for arg in condition.args)
    found = _where_natural(right - left - (condition.op is Op.LESS), key, facts)
    if condition.op is Op.EQUAL:
        found &= _where_natural(left - right, key, facts)
    return found & left_holds & right_holds


def _side(value: Expr, key: Expr, facts: Facts) -> tuple[Polynomial, KeyRange]:
    """A side of a comparison in a form that cannot wrap, and what it takes for that form to stand for it."""
    if not value.uses(key):
        exact = facts.exact(value)
        if _magnitude(exact, facts) <= _FAR:
            return exact, KeyRange()
        return polynomial(make.apply(Op.CLAMP, value, -_FAR, _FAR)), KeyRange()
    whole = polynomial(value)
    moving = Polynomial({m: c for m, c in whole.terms.items() if any(atom.uses(key) for atom in m)})
    if [abs(c) for c in moving.terms.values()] != [1]:
        return whole, KeyRange(exact=False)
    if _magnitude(whole - moving, facts) <= _NEAR:
        return whole, KeyRange()
    offset = (whole - moving).expr()
    is_near = make.conjunction([make.apply(Op.AT_MOST, -_NEAR, offset), make.apply(Op.AT_MOST, offset, _NEAR)])
    return whole, KeyRange(holds=is_near)


def _magnitude(value: Polynomial, facts: Facts) -> int:
    return sum(abs(c) * math.prod(map(facts.ranges.magnitude, monomial)) for monomial, c in value.terms.items())


def _where_natural(gap: Polynomial, key: Expr, facts: Facts) -> KeyRange:
    """The keys for which gap >= 0."""
    moving = [(monomial, c) for monomial, c in gap.terms.items() if any(atom.uses(key) for atom in monomial)]
    if len(moving) != 1 or len(moving[0][0]) != 1 or abs(moving[0][1]) != 1:
        return KeyRange(exact=False)
    (atom,), sign = moving[0]
    rest = gap.split(atom)[1]
    if atom.op is Op.ABS and sign < 0:
        inner, holds = _side(atom.args[0], key, facts)
        return _where_natural(rest - inner, key, facts) & _where_natural(rest + inner, key, facts) & holds
    # The atom never falls as the key rises, so either bound is the first key at which it reaches some level.
    level = (rest * -1 if sign > 0 else rest + 1).expr()
    if atom is key:
        first = level
    elif atom.op is Op.FLOOR_DIVIDE and (divisor := positive_divisor(atom)) and atom.args[0] is key:
        if facts.ranges.magnitude(level) * divisor > I64.highest:
            level = make.apply(Op.CLAMP, level, 0, -(-MAX_EXTENT // divisor))
        first = make.apply(Op.MULTIPLY, level, divisor)
    elif atom.op is Form.SEGMENT and atom.args[0] is key:
        end = make.cast(make.read(atom.tensor, [make.apply(Op.SUBTRACT, level, 1)]), I64)
        first = make.select(make.apply(Op.LESS, atom.tensor.shape[0], level), _BEYOND, end)
    else:
        return KeyRange(exact=False)
    return KeyRange(low=first) if sign > 0 else KeyRange(high=first)
