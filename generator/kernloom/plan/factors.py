"""Takes products apart, and finds which narrow types hold a value exactly."""

import math
from collections.abc import Callable

from kernloom.hardware.dtypes import BF16, F16, TF32, DType
from kernloom.hardware.mma import FP8
from kernloom.language import make
from kernloom.language.tree import Expr, walk

_MAX_FACTORS = 32
Range = tuple[float, float]


def factors_of(expr: Expr) -> list[Expr]:
    """Values of the expression's own type whose product it is. A divisor comes back as 1 / x."""
    pending = [expr]
    found: list[Expr] = []
    while pending:
        factor = pending.pop()
        first = factor.args[0] if factor.args else factor
        if len(pending) + len(found) > _MAX_FACTORS:
            return [expr]
        if factor.op == "multiply":
            pending += reversed(factor.args)
        elif factor.op == "negate":
            pending += [first, make.const(-1, factor.dtype)]
        elif factor.op == "divide" and not make.is_const(first, 1):
            pending += [make.apply("divide", 1, factor.args[1]), first]
        elif factor.op == "cast" and factor.value is factor.dtype and first.op == "multiply" and _is_small(first):
            pending += [make.cast(arg, factor.dtype) for arg in reversed(first.args)]
        else:
            found.append(factor)
    return found


def partition(factors: list[Expr], test: Callable[[Expr], bool]) -> tuple[list[Expr], list[Expr]]:
    return [factor for factor in factors if test(factor)], [factor for factor in factors if not test(factor)]


def _is_small(expr: Expr) -> bool:
    return expr.dtype.is_integer and max(map(abs, integer_range(expr))) < 1 << 24


def integer_range(root: Expr, size_limit: float = math.inf) -> Range:
    """The least and the greatest that an integer expression can be."""
    ranges: dict[Expr, Range] = {}
    for expr in walk(root, skip=lambda e: e.op == "read" or e.dtype.is_float):
        dtype = make.stored_type(expr) if expr.op in ("read", "cast") else expr.dtype
        whole: Range = (-math.inf, math.inf) if dtype.is_float else (dtype.lowest, dtype.highest)
        low, high = _node_range(expr, [ranges.get(arg, whole) for arg in expr.args], size_limit) or whole
        ranges[expr] = (low, high) if whole[0] <= low and high <= whole[1] else whole
    return ranges[root]


def _node_range(expr: Expr, args: list[Range], size_limit: float) -> Range | None:
    if expr.dtype.is_float or any(math.isinf(bound) for arg in args for bound in arg):
        return None
    match expr.op, args:
        case "const", _:
            return int(expr.value), int(expr.value)
        case "size", _:
            return 0, min(size_limit, expr.dtype.highest)
        case "index", [(_, high)]:
            return 0, max(high, 0)
        case "cast", [only]:
            return only
        case "add", [(a, b), (c, d)]:
            return a + c, b + d
        case "subtract", [(a, b), (c, d)]:
            return a - d, b - c
        case "multiply", [(a, b), (c, d)]:
            return min(a * c, a * d, b * c, b * d), max(a * c, a * d, b * c, b * d)
        case (("negate" | "abs" | "floor_divide"), [(a, b), *_]):
            natural = expr.op == "floor_divide" and a >= 0 and args[1][0] >= 0
            return 0 if natural else -max(-a, b), max(-a, b)
        case "modulo", [_, (low, high)] if low >= 0:
            return 0, high
        case "bit_and", [(a, b), (c, d)] if a >= 0 or c >= 0:
            return 0, b if a >= 0 else d
        case "shift_right", [(a, b), _]:
            return min(a, 0), max(b, 0)
        case (("select" | "min" | "max" | "clamp"), _):
            choices = args[1:] if expr.op == "select" else args
            return min(low for low, _ in choices), max(high for _, high in choices)
    return None


def unwidened(expr: Expr) -> Expr:
    """Without the conversions that only widen it."""
    while expr.op == "cast" and expr.value is expr.dtype and _is_small(expr.args[0]):
        expr = expr.args[0]
    return expr


def holds_exactly(dtype: DType, expr: Expr) -> bool:
    """Whether the type holds every value of the expression."""
    source = make.stored_type(expr)
    if source is dtype:
        return True
    if source.is_float:
        narrower = (*FP8, BF16, F16) if dtype is TF32 else FP8 if dtype in (BF16, F16) else ()
        return source in narrower or (source.is_packed and dtype.is_float)
    low, high = integer_range(expr)
    if dtype.is_float:
        return max(-low, high) <= 1 << dtype.precision
    return dtype.lowest <= low and high <= dtype.highest
