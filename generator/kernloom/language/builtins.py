"""Every operator and built-in function. The device function of a row has the row's name, in `math.cuh`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Operands = Literal["float", "number", "integer", "bool"]


@dataclass(frozen=True)
class Builtin:
    name: str
    arity: int
    operands: Operands  # what the operands are converted to
    evaluate: Callable[..., Any]  # on NumPy arrays
    symbol: str | None = None  # its spelling, if it is an operator
    gives_bool: bool = False
    jumps: bool = False  # a small error in an operand can make a large one in the result
    ulps: int = 1  # its error bound
    approximate: bool = False  # it has a faster form, for results stored in 16 bits or fewer
    public: bool = True  # a spec may call it by name


def _or_zero(divide: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b: np.where(b == 0, np.zeros_like(a), divide(a, np.where(b == 0, np.ones_like(b), b)))


def _power(base: Any, exponent: Any) -> Any:
    if base.dtype.kind == "f":
        return np.power(base, exponent)
    whole = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), np.zeros_like(whole), whole)


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def _exp_below(x: Any, top: Any) -> Any:
    return np.exp(x - np.where(np.isinf(top), 0, top))


def _operator(name: str, symbol: str, operands: Operands, evaluate: Callable[..., Any], **traits: Any) -> Builtin:
    return Builtin(name, traits.pop("arity", 2), operands, evaluate, symbol, public=False, **traits)


def _comparison(name: str, symbol: str, evaluate: Callable[..., Any]) -> Builtin:
    return _operator(name, symbol, "number", evaluate, gives_bool=True, jumps=True)


_erf, _erfc = (np.vectorize(function, otypes=[float]) for function in (math.erf, math.erfc))

BUILTINS = {
    row.name: row
    for row in (
        _operator("add", "+", "number", np.add),
        _operator("subtract", "-", "number", np.subtract),
        _operator("multiply", "*", "number", np.multiply),
        _operator("divide", "/", "float", np.divide, approximate=True),
        _operator("floor_divide", "//", "number", _or_zero(np.floor_divide), jumps=True),
        _operator("modulo", "%", "number", _or_zero(np.mod), jumps=True),
        _operator("power", "**", "number", _power, ulps=4),
        _operator("negate", "-", "number", np.negative, arity=1),
        _operator("bit_not", "~", "integer", np.invert, arity=1),
        _operator("bit_and", "&", "integer", np.bitwise_and),
        _operator("bit_or", "|", "integer", np.bitwise_or),
        _operator("bit_xor", "^", "integer", np.bitwise_xor),
        _operator("shift_left", "<<", "integer", np.left_shift),
        _operator("shift_right", ">>", "integer", np.right_shift),
        _operator("not", "not", "bool", np.logical_not, arity=1),
        _operator("and", "and", "bool", np.logical_and),
        _operator("or", "or", "bool", np.logical_or),
        _comparison("less", "<", np.less),
        _comparison("at_most", "<=", np.less_equal),
        _comparison("equal", "==", np.equal),
        _comparison("unequal", "!=", np.not_equal),
        Builtin("exp", 1, "float", np.exp, ulps=2, approximate=True),
        Builtin("exp2", 1, "float", np.exp2, ulps=2),
        Builtin("expm1", 1, "float", np.expm1),
        Builtin("log", 1, "float", np.log),
        Builtin("log2", 1, "float", np.log2),
        Builtin("log1p", 1, "float", np.log1p),
        Builtin("sqrt", 1, "float", np.sqrt, approximate=True),
        Builtin("rsqrt", 1, "float", lambda x: 1 / np.sqrt(x), ulps=2),
        Builtin("sin", 1, "float", np.sin, ulps=2),
        Builtin("cos", 1, "float", np.cos, ulps=2),
        Builtin("tanh", 1, "float", np.tanh, ulps=2, approximate=True),
        Builtin("erf", 1, "float", _erf, ulps=2),
        Builtin("abs", 1, "number", np.abs),
        Builtin("floor", 1, "float", np.floor, jumps=True),
        Builtin("ceil", 1, "float", np.ceil, jumps=True),
        Builtin("round", 1, "float", np.rint, jumps=True),
        Builtin("isnan", 1, "float", np.isnan, gives_bool=True),
        Builtin("max", 2, "number", np.maximum),
        Builtin("min", 2, "number", np.minimum),
        Builtin("clamp", 3, "number", lambda x, low, high: np.minimum(np.maximum(x, low), high)),
        Builtin("relu", 1, "number", lambda x: np.maximum(x, np.zeros_like(x))),
        Builtin("sigmoid", 1, "float", _sigmoid, ulps=4, approximate=True),
        Builtin("silu", 1, "float", lambda x: x * _sigmoid(x), ulps=4, approximate=True),
        Builtin("gelu", 1, "float", lambda x: x / 2 * _erfc(-x / math.sqrt(2)), ulps=8),
        Builtin(
            "gelu_tanh",
            1,
            "float",
            lambda x: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
            ulps=8,
            approximate=True,
        ),
        Builtin("softplus", 1, "float", lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))), ulps=4),
        # The planner writes softmax and logsumexp with these three.
        Builtin("exp_below", 2, "float", _exp_below, public=False),
        Builtin("inverse_or_zero", 1, "float", lambda x: np.where(x == 0, 0, 1 / x), public=False),
        Builtin("log_total", 2, "float", lambda top, total: top + np.log(total), public=False),
    )
}
FUNCTIONS = {name: row for name, row in BUILTINS.items() if row.public}
REDUCTIONS = ("sum", "prod", "mean", "max", "min", "logsumexp", "any", "all", "argmax", "argmin")
CONSTANTS = {"inf": math.inf, "pi": math.pi}
