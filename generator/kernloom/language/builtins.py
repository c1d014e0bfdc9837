"""Every operator and built-in function. The device function of a row has the row's name, in `math.cuh`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Literal

import numpy as np

from kernloom.hardware.dtypes import BOOL, I32, U32, DType
from kernloom.language.kinds import Op, Reducer
from kernloom.language.philox import random_words

Operands = Literal["float", "number", "integer", "bool"]


@dataclass(frozen=True)
class Builtin:
    name: Op
    arity: int
    operands: Operands  # what the operands are converted to
    evaluate: Callable[..., Any]  # on NumPy arrays
    symbol: str | None = None  # its spelling, if it is an operator
    gives: DType | None = None  # the result's type, if it is not the operands'
    jumps: bool = False  # a small error in an operand can make a large one in the result
    ulps: int = 1  # its error bound
    approximate: bool = False  # it has a faster form, for results stored in 16 bits or fewer
    instructions: int = 1  # roughly, in f32; the planner weighs recomputing against storing by it
    fast_instructions: int = 4  # at most, in its faster form or with a constant divisor
    public: bool = True  # a spec may call it by name
    # Its derivative by each operand, in a spec's syntax. The operands are a, b and c, and y is the result.
    slopes: tuple[str, ...] = ()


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


def _inverse_erf(y: float) -> float:
    if not abs(y) < 1:
        return y * math.inf if abs(y) == 1 else math.nan
    x = -NormalDist().inv_cdf((1 - abs(y)) / 2) / math.sqrt(2)
    if abs(y) < 0.5:  # 1 - y has lost the low bits of y, which a step of Newton's method brings back
        x -= (math.erf(x) - abs(y)) * math.exp(x * x) * math.sqrt(math.pi) / 2
    return math.copysign(x, y)


def _popcount(x: Any) -> Any:
    if x.dtype == object:
        return np.vectorize(lambda n: (n % (1 << 128)).bit_count(), otypes=[np.int32])(x)
    return np.bitwise_count(x.astype(f"u{x.itemsize}")).astype(np.int32)


def _operator(name: Op, symbol: str, operands: Operands, evaluate: Callable[..., Any], **traits: Any) -> Builtin:
    return Builtin(name, traits.pop("arity", 2), operands, evaluate, symbol, public=False, **traits)


def _comparison(name: Op, symbol: str, evaluate: Callable[..., Any]) -> Builtin:
    return _operator(name, symbol, "number", evaluate, gives=BOOL, jumps=True)


_erf, _erfc, _erfinv = (np.vectorize(function, otypes=[float]) for function in (math.erf, math.erfc, _inverse_erf))

_GATE = "sigmoid(sqrt(8 / pi) * (a + 0.044715 * a ** 3))"
_GELU_TANH_SLOPE = f"{_GATE} + {_GATE} * (1 - {_GATE}) * a * sqrt(8 / pi) * (1 + 3 * 0.044715 * min(a * a, 1e4))"

BUILTINS = {
    row.name: row
    for row in (
        _operator(Op.ADD, "+", "number", np.add, slopes=("1", "1")),
        _operator(Op.SUBTRACT, "-", "number", np.subtract, slopes=("1", "-1")),
        _operator(Op.MULTIPLY, "*", "number", np.multiply, slopes=("b", "a")),
        _operator(Op.DIVIDE, "/", "float", np.divide, approximate=True, instructions=8, slopes=("1 / b", "-y / b")),
        _operator(Op.FLOOR_DIVIDE, "//", "number", _or_zero(np.floor_divide), jumps=True, instructions=16),
        _operator(Op.MODULO, "%", "number", _or_zero(np.mod), jumps=True, instructions=16, slopes=("1", "-(a // b)")),
        _operator(
            Op.POWER,
            "**",
            "number",
            _power,
            ulps=4,
            instructions=50,
            slopes=("b * a ** (b - 1) if b != 0 else 0", "y * log(a) if a != 0 else 0"),
        ),
        _operator(Op.NEGATE, "-", "number", np.negative, arity=1, slopes=("-1",)),
        _operator(Op.BIT_NOT, "~", "integer", np.invert, arity=1),
        _operator(Op.BIT_AND, "&", "integer", np.bitwise_and),
        _operator(Op.BIT_OR, "|", "integer", np.bitwise_or),
        _operator(Op.BIT_XOR, "^", "integer", np.bitwise_xor),
        _operator(Op.SHIFT_LEFT, "<<", "integer", np.left_shift),
        _operator(Op.SHIFT_RIGHT, ">>", "integer", np.right_shift),
        _operator(Op.NOT, "not", "bool", np.logical_not, arity=1),
        _operator(Op.AND, "and", "bool", np.logical_and),
        _operator(Op.OR, "or", "bool", np.logical_or),
        _comparison(Op.LESS, "<", np.less),
        _comparison(Op.AT_MOST, "<=", np.less_equal),
        _comparison(Op.EQUAL, "==", np.equal),
        _comparison(Op.UNEQUAL, "!=", np.not_equal),
        Builtin(Op.EXP, 1, "float", np.exp, ulps=2, approximate=True, instructions=6, slopes=("y",)),
        Builtin(Op.EXP2, 1, "float", np.exp2, ulps=2, instructions=4, slopes=("y * log(2)",)),
        Builtin(
            Op.EXPM1, 1, "float", np.expm1, approximate=True, instructions=20, fast_instructions=9, slopes=("exp(a)",)
        ),
        Builtin(Op.LOG, 1, "float", np.log, instructions=20, slopes=("1 / a",)),
        Builtin(Op.LOG2, 1, "float", np.log2, instructions=20, slopes=("1 / (a * log(2))",)),
        Builtin(Op.LOG1P, 1, "float", np.log1p, instructions=25, slopes=("1 / (1 + a)",)),
        Builtin(Op.SQRT, 1, "float", np.sqrt, approximate=True, instructions=8, slopes=("0.5 / y",)),
        Builtin(Op.RSQRT, 1, "float", lambda x: 1 / np.sqrt(x), ulps=2, instructions=4, slopes=("-0.5 * y ** 3",)),
        Builtin(Op.SIN, 1, "float", np.sin, ulps=2, instructions=25, slopes=("cos(a)",)),
        Builtin(Op.COS, 1, "float", np.cos, ulps=2, instructions=25, slopes=("-sin(a)",)),
        Builtin(Op.TANH, 1, "float", np.tanh, ulps=2, approximate=True, instructions=15, slopes=("1 - y * y",)),
        Builtin(Op.ERF, 1, "float", _erf, ulps=2, instructions=25, slopes=("2 / sqrt(pi) * exp(-a * a)",)),
        Builtin(Op.ERFINV, 1, "float", _erfinv, ulps=4, instructions=30, slopes=("sqrt(pi) / 2 * exp(y * y)",)),
        Builtin(
            Op.ATAN2,
            2,
            "float",
            np.arctan2,
            jumps=True,
            ulps=3,
            instructions=40,
            slopes=("b / (a * a + b * b)", "-a / (a * a + b * b)"),
        ),
        Builtin(Op.ABS, 1, "number", np.abs, slopes=("sign(a)",)),
        Builtin(Op.SIGN, 1, "number", np.sign, jumps=True, instructions=3),
        Builtin(Op.FLOOR, 1, "float", np.floor, jumps=True),
        Builtin(Op.CEIL, 1, "float", np.ceil, jumps=True),
        Builtin(Op.ROUND, 1, "float", np.rint, jumps=True),
        Builtin(Op.ISNAN, 1, "float", np.isnan, gives=BOOL),
        Builtin(Op.ISINF, 1, "float", np.isinf, gives=BOOL),
        Builtin(Op.POPCOUNT, 1, "integer", _popcount, gives=I32),
        Builtin(Op.RANDOM, 2, "integer", random_words, gives=U32, instructions=16, public=False),
        Builtin(
            Op.MAX,
            2,
            "number",
            np.maximum,
            slopes=("1 if a >= b or isnan(a) else 0", "1 if not (a >= b or isnan(a)) else 0"),
        ),
        Builtin(
            Op.MIN,
            2,
            "number",
            np.minimum,
            slopes=("1 if a <= b or isnan(a) else 0", "1 if not (a <= b or isnan(a)) else 0"),
        ),
        Builtin(
            Op.CLAMP,
            3,
            "number",
            lambda x, low, high: np.minimum(np.maximum(x, low), high),
            instructions=2,
            slopes=("1 if b <= a <= c else 0", "1 if a < b <= c else 0", "1 if max(a, b) > c else 0"),
        ),
        Builtin(Op.RELU, 1, "number", lambda x: np.maximum(x, np.zeros_like(x)), slopes=("1 if y > 0 else 0",)),
        Builtin(
            Op.SIGMOID, 1, "float", _sigmoid, ulps=5, approximate=True, instructions=12, slopes=("y * sigmoid(-a)",)
        ),
        Builtin(
            Op.SILU,
            1,
            "float",
            lambda x: x * _sigmoid(x),
            ulps=5,
            approximate=True,
            instructions=13,
            slopes=("sigmoid(a) * (1 + a * (1 - sigmoid(a)))",),
        ),
        Builtin(
            Op.GELU,
            1,
            "float",
            lambda x: x / 2 * _erfc(-x / math.sqrt(2)),
            ulps=8,
            approximate=True,
            instructions=30,
            fast_instructions=16,
            slopes=("(1 + erf(a / sqrt(2))) / 2 + a * exp(-a * a / 2) / sqrt(2 * pi)",),
        ),
        Builtin(
            Op.GELU_TANH,
            1,
            "float",
            lambda x: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
            ulps=8,
            approximate=True,
            instructions=16,
            slopes=(_GELU_TANH_SLOPE,),
        ),
        Builtin(
            Op.SOFTPLUS,
            1,
            "float",
            lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
            ulps=4,
            approximate=True,
            instructions=35,
            fast_instructions=10,
            slopes=("sigmoid(a)",),
        ),
        # The planner writes softmax and logsumexp with these three. The maximum cancels, so it has no slope.
        Builtin(Op.EXP_BELOW, 2, "float", _exp_below, ulps=2, public=False, instructions=5, slopes=("y", "0")),
        Builtin(
            Op.INVERSE_OR_ZERO,
            1,
            "float",
            lambda x: np.where(x == 0, 0, 1 / x),
            public=False,
            instructions=8,
            slopes=("-y * y",),
        ),
        Builtin(
            Op.LOG_TOTAL,
            2,
            "float",
            lambda top, total: top + np.log(total),
            public=False,
            instructions=20,
            slopes=("0", "1 / b if b != 0 else 0"),
        ),
        # And with this, the random number a few places past the first of a thread's run.
        Builtin(
            Op.RANDOM_IN_RUN,
            3,
            "integer",
            lambda seed, first, step: random_words(seed, first + step),
            gives=U32,
            instructions=16,
            public=False,
        ),
    )
}
FUNCTIONS = {str(name): row for name, row in BUILTINS.items() if row.public}
REDUCTIONS = tuple(map(str, Reducer))
CONSTANTS = {"inf": math.inf, "pi": math.pi}
