"""Reads a mask as the range of keys that each query sees, so that kernels can skip the rest."""

import math
from dataclasses import dataclass

from kernloom.hardware.dtypes import I64
from kernloom.language import make
from kernloom.language.algebra import Polynomial, polynomial, positive_divisor
from kernloom.language.tree import Expr, walk

_OPPOSITES = {"less": "at_most", "at_most": "less"}
_BEYOND = make.const(1 << 62)


@dataclass(frozen=True)
class KeyRange:
    """low <= key < high. None is no bound. Unless it is `exact`, the mask also rules out keys inside it."""

    low: Expr | None = None
    high: Expr | None = None
    exact: bool = True

    def __and__(self, other: "KeyRange") -> "KeyRange":
        low, high = (
            make.apply(op, a, b) if a and b else a or b
            for op, a, b in (("max", self.low, other.low), ("min", self.high, other.high))
        )
        return KeyRange(low, high, self.exact and other.exact)

    def __or__(self, other: "KeyRange") -> "KeyRange":
        low, high = (
            make.apply(op, a, b) if a and b else None
            for op, a, b in (("min", self.low, other.low), ("max", self.high, other.high))
        )
        one_sided = not (self.low or other.low) or not (self.high or other.high)
        return KeyRange(low, high, self.exact and other.exact and one_sided)


def split_mask(score: Expr, key: Expr) -> tuple[Expr, KeyRange, Expr]:
    """The score without its mask, the keys that may be seen, and the condition that is left to test on each."""
    score, conditions = _unmasked(score)
    keys, rest = KeyRange(), []
    for condition in conditions:
        for term in make.terms_of("and", condition):
            found = key_range(term, key)
            keys &= KeyRange(found.low, found.high)
            rest += [] if found.exact else [term]
    return score, keys, make.conjunction(rest)


def _unmasked(score: Expr) -> tuple[Expr, list[Expr]]:
    if score.op == "select":
        condition, then, otherwise = score.args
        for seen, masked, holds in ((then, otherwise, condition), (otherwise, then, _negated(condition))):
            if make.is_const(masked, -math.inf):
                inner, conditions = _unmasked(seen)
                return inner, [holds, *conditions]
    if score.op == "add":
        (a, first), (b, second) = map(_unmasked, score.args)
        return b if make.is_const(a, 0) else a if make.is_const(b, 0) else make.apply("add", a, b), first + second
    if score.op in ("multiply", "divide") and score.args[1].op == "const" and 0 < score.args[1].value < math.inf:
        inner, conditions = _unmasked(score.args[0])
        return make.apply(score.op, inner, score.args[1]), conditions
    return score, []


def _negated(condition: Expr) -> Expr:
    if condition.op == "not":
        return condition.args[0]
    if condition.op in ("and", "or") and condition.depth < 12:
        return make.apply("or" if condition.op == "and" else "and", *map(_negated, condition.args))
    if condition.op in _OPPOSITES and condition.args[0].dtype.is_integer:
        return make.apply(_OPPOSITES[condition.op], *reversed(condition.args))
    return make.apply("equal", *condition.args) if condition.op == "unequal" else make.apply("not", condition)


def key_range(condition: Expr, key: Expr, depth: int = 0) -> KeyRange:
    unknown = KeyRange(exact=False)
    if depth > 8 or any(expr.op == "variable" for expr in walk(condition)):
        return unknown
    if not condition.uses(key):
        return KeyRange(high=make.select(condition, _BEYOND, make.ZERO))
    if condition.op == "not" and (opposite := _negated(condition.args[0])).op != "not":
        return key_range(opposite, key, depth + 1)
    if condition.op in ("and", "or"):
        a, b = (key_range(arg, key, depth + 1) for arg in condition.args)
        for switch, other in zip(condition.args, (b, a), strict=True):
            if condition.op == "or" and not switch.uses(key) and a.exact and b.exact:
                low = other.low and make.select(switch, make.ZERO, other.low)
                return KeyRange(low, other.high and make.select(switch, _BEYOND, other.high))
        return a & b if condition.op == "and" else a | b
    if condition.op not in ("less", "at_most", "equal") or condition.args[0].dtype is not I64:
        return unknown
    gap = polynomial(condition.args[1]) - polynomial(condition.args[0])
    if condition.op == "equal":
        return _where_natural(gap, key) & _where_natural(gap * -1, key)
    return _where_natural(gap - (condition.op == "less"), key)


def _where_natural(gap: Polynomial, key: Expr) -> KeyRange:
    """The keys for which gap >= 0."""
    moving = [(monomial, c) for monomial, c in gap.terms.items() if any(atom.uses(key) for atom in monomial)]
    if len(moving) != 1 or len(moving[0][0]) != 1 or abs(moving[0][1]) != 1:
        return KeyRange(exact=False)
    (atom,), sign = moving[0]
    rest = gap.split(atom)[1]
    if atom.op == "abs" and sign < 0:
        inner = polynomial(atom.args[0])
        return _where_natural(rest - inner, key) & _where_natural(rest + inner, key)
    # The atom never falls as the key rises, so either bound is the first key at which it reaches some level.
    level = (rest * -1 if sign > 0 else rest + 1).expr()
    if atom is key:
        first = level
    elif atom.op == "floor_divide" and positive_divisor(atom) and atom.args[0] is key:
        first = make.apply("multiply", level, atom.args[1])
    elif atom.op == "segment" and atom.args[0] is key:
        end = make.cast(make.read(atom.tensor, [make.apply("subtract", level, 1)]), I64)
        first = make.select(make.apply("less", atom.tensor.shape[0], level), _BEYOND, end)
    else:
        return KeyRange(exact=False)
    return KeyRange(low=first) if sign > 0 else KeyRange(high=first)
