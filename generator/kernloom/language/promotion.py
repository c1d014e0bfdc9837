"""The types of arithmetic. A literal stays a Python number until it meets an operand that has a type."""

import operator
from collections.abc import Callable
from typing import Any

from kernloom.hardware.dtypes import BOOL, F32, F64, I32, I64, I128, U32, U64, U128, DType
from kernloom.language import make
from kernloom.language.builtins import BUILTINS
from kernloom.language.tree import Expr

Operand = Expr | int | float

_ON_LITERALS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negate": operator.neg,
    "bit_not": operator.invert,
    "divide": lambda a, b: a / b if b else None,
    "power": lambda a, b: a**b if isinstance(b, int) and 0 <= b <= 64 and abs(a) < 1 << 15 else None,
    "shift_left": lambda a, b: a << b if 0 <= b < 64 else None,
}


class TypeFault(Exception):
    """Its arguments are the message and the fix; the checker adds the place."""


def _natural_type(literal: int | float) -> DType:
    if isinstance(literal, float):
        return F32
    for dtype in (I32, I64, U64):
        if dtype.lowest <= literal <= dtype.highest:
            return dtype
    raise TypeFault("an integer here does not fit in 64 bits", "write it as a float, such as 1e30")


def typed(operand: Operand) -> Expr:
    return operand if isinstance(operand, Expr) else make.const(operand, _natural_type(operand))


def convert(operand: Operand, dtype: DType) -> Expr:
    if not isinstance(operand, Expr) and dtype.is_float and (isinstance(operand, float) or abs(operand) < 1e308):
        operand = make.const(operand, dtype.computed)
    return make.cast(typed(operand), dtype)


def common_type(*operands: Operand, at_least_float: bool = False) -> DType:
    exprs = [operand for operand in operands if isinstance(operand, Expr)]
    if any(expr.dtype is F64 for expr in exprs):
        return F64
    if at_least_float or any(isinstance(o, float) or (isinstance(o, Expr) and o.dtype.is_float) for o in operands):
        return F32
    types = {I32 if expr.dtype is BOOL else expr.dtype for expr in exprs}
    literals = [operand for operand in operands if not isinstance(operand, Expr)]
    misfits = {_natural_type(n) for n in literals if not any(t.lowest <= n <= t.highest for t in types)}
    types |= misfits
    if types & {I128, U128}:
        return U128 if U128 in types else I128
    if U64 in types:
        if misfits - {U64} or any(make.stored_type(expr).kind == "signed" for expr in exprs):
            raise TypeFault("u64 and a signed value have no common type", "cast one of them, with u64(…) or i64(…)")
        return U64
    return I64 if I64 in types or {I32, U32} <= types else types.pop()


def operate(op: str, *operands: Operand) -> Operand:
    row = BUILTINS[op]
    if row.operands == "bool":
        return make.apply(op, *(convert(operand, BOOL) for operand in operands))
    if op in ("bit_and", "bit_or") and all(isinstance(o, Expr) and o.dtype is BOOL for o in operands):
        return operate(op.removeprefix("bit_"), *operands)
    has_float = any(isinstance(o, float) or (isinstance(o, Expr) and o.dtype.is_float) for o in operands)
    if row.operands == "integer" and has_float:
        raise TypeFault(f"`{row.symbol}` works on integers, not floats", "cast with i32(…)")
    if op in _ON_LITERALS and all(isinstance(o, float) or (isinstance(o, int) and abs(o) <= 1 << 64) for o in operands):
        folded: int | float | None = _ON_LITERALS[op](*operands)
        if folded is not None:
            return folded
    if op in ("floor", "ceil", "round") and not has_float:
        return operands[0]
    dtype = common_type(*operands, at_least_float=row.operands == "float")
    return make.apply(op, *(convert(operand, dtype) for operand in operands))


def choose(condition: Operand, then: Operand, otherwise: Operand) -> Expr:
    both_bool = all(isinstance(branch, Expr) and branch.dtype is BOOL for branch in (then, otherwise))
    dtype = BOOL if both_bool else common_type(then, otherwise)
    return make.select(convert(condition, BOOL), convert(then, dtype), convert(otherwise, dtype))
