"""Expressions written back in the spec's own syntax, which for sizes is also Python."""

from collections.abc import Callable

from kernloom.language.builtins import BUILTINS
from kernloom.language.tree import Expr, Tensor

_LEVELS = ("or", "and", "not", "< <= == !=", "|", "^", "&", "<< >>", "+ -", "* / // %", "~", "**")
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS, 1) for symbol in symbols.split()}


def show(expr: Expr, rename: Callable[[str], str] = str, within: int = 0, depth: int = 24) -> str:
    """`rename` spells sizes and called functions. What lies deeper than `depth` becomes an ellipsis."""

    def part(arg: Expr, level: int = 0) -> str:
        return show(arg, rename, level, depth - 1)

    if expr.op == "const":
        return f"{expr.value:g}" if expr.dtype.is_float else str(expr.value)
    if expr.op in ("size", "scalar", "index", "variable"):
        return rename(expr.name)
    if depth == 0:
        return "…"
    if expr.op == "read":
        return f"{expr.tensor.name}[{', '.join(map(part, expr.args)) or '()'}]"
    if expr.op == "reduce":
        loops = "".join(f" for {index.name} in range({part(index.extent)})" for index in expr.bound)
        return f"{expr.value}({part(expr.body)}{loops})"
    symbol = BUILTINS[expr.op].symbol if expr.op in BUILTINS else None
    if expr.op == "select":
        level, text = 0, f"{part(expr.args[1], 1)} if {part(expr.args[0], 1)} else {part(expr.args[2])}"
    elif symbol is None:
        arguments = [expr.tensor.name] if expr.op == "segment" else []
        callee = str(expr.value) if expr.op == "cast" else expr.op
        return f"{rename(callee + '(')}{', '.join([*arguments, *map(part, expr.args)])})"
    elif len(expr.args) == 1:
        level = _PRECEDENCE["not" if symbol == "not" else "~"]
        text = f"{symbol}{' ' * (symbol == 'not')}{part(expr.args[0], level)}"
    else:
        level = _PRECEDENCE[symbol]
        text = f"{part(expr.args[0], level)} {symbol} {part(expr.args[1], level + 1)}"
    return f"({text})" if level < within else text


def show_tensor(tensor: Tensor) -> str:
    return f"{tensor.dtype}[{', '.join(map(show, tensor.shape))}]"
