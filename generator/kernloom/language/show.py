"""Expressions written back in the spec's own syntax, which for sizes is also Python."""

from collections.abc import Callable
from typing import assert_never

from kernloom.language.builtins import BUILTINS
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, Tensor

_NAMED = (Form.SIZE, Form.SCALAR, Form.INDEX, Form.VARIABLE)
_LEVELS = ("or", "and", "not", "< <= == !=", "|", "^", "&", "<< >>", "+ -", "* / // %", "~", "**")
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS, 1) for symbol in symbols.split()}


def show(expr: Expr, rename: Callable[[str], str] = str, within: int = 0, depth: int = 24) -> str:
    """`rename` spells sizes and called functions. What lies deeper than `depth` becomes an ellipsis."""

    def part(arg: Expr, level: int = 0) -> str:
        return show(arg, rename, level, depth - 1)

    def call(callee: str, *first: str) -> str:
        return f"{rename(callee + '(')}{', '.join([*first, *map(part, expr.args)])})"

    if depth == 0 and expr.op not in (Form.CONST, *_NAMED):
        return "…"
    match expr.op:
        case Form.CONST:
            return f"{expr.number:g}" if expr.dtype.is_float else str(expr.number)
        case Form.SIZE | Form.SCALAR | Form.INDEX | Form.VARIABLE:
            return rename(expr.name)
        case Form.READ:
            return f"{expr.tensor.name}[{', '.join(map(part, expr.args)) or '()'}]"
        case Form.REDUCE:
            loops = "".join(f" for {index.name} in range({part(index.extent)})" for index in expr.bound)
            return f"{expr.reducer}({part(expr.body)}{loops})"
        case Form.SEGMENT:
            return call(expr.op, expr.tensor.name)
        case Form.CAST:
            return call(expr.cast_to.name)
        case Form.BITCAST:
            return f"{rename('bitcast(')}{part(expr.body)}, {expr.bitcast_types[1]})"
        case Form.SOFTMAX:
            return call("log_softmax" if expr.value is Op.LOG else expr.op)
        case Form.LOOP:
            return f"{expr.reducer}({part(expr.body)} for {expr.bound[0].name} in range({part(expr.count)}))"
        case Form.SCAN | Form.SORT | Form.RECURRENCE:
            return f"{expr.along.function}({part(expr.body)}, over={expr.step.name})"
        case Form.PREVIOUS | Form.GROUP | Form.VECTOR | Form.LANE:
            return call(expr.op)
        case Form.SELECT:
            level, text = 0, f"{part(expr.args[1], 1)} if {part(expr.args[0], 1)} else {part(expr.args[2])}"
        case Op():
            symbol = BUILTINS[expr.op].symbol
            if symbol is None:
                return call(expr.op)
            if len(expr.args) == 1:
                level = _PRECEDENCE["not" if symbol == "not" else "~"]
                text = f"{symbol}{' ' * (symbol == 'not')}{part(expr.args[0], level)}"
            else:
                level = _PRECEDENCE[symbol]
                text = f"{part(expr.args[0], level)} {symbol} {part(expr.args[1], level + 1)}"
        case _:
            assert_never(expr.op)
    return f"({text})" if level < within else text


def show_tensor(tensor: Tensor) -> str:
    return f"{tensor.dtype}[{', '.join(map(show, tensor.shape))}]"
