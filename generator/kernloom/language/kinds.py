"""The kinds of node in an expression. Each prints as its name in lower case, which is how specs and C++ spell it."""

from dataclasses import dataclass
from enum import StrEnum, auto


class Form(StrEnum):
    """Beside each stand its payload and then its operands. Only the planner makes the last four."""

    CONST = auto()  # a number
    SIZE = auto()  # its name
    SCALAR = auto()  # its name
    INDEX = auto()  # its name; the extent
    READ = auto()  # the tensor; the subscripts
    SEGMENT = auto()  # the tensor of ends; the position
    CAST = auto()  # the type; the operand
    BITCAST = auto()  # the operand's own type and the result's; the operand
    SELECT = auto()  # nothing; the condition and its two values
    REDUCE = auto()  # the Reducer; the body and the indices that it binds
    SOFTMAX = auto()  # Op.LOG for its logarithm, or nothing; the body and the indices that it runs along
    LOOP = auto()  # the Reducer; the body, the index that it binds, and how many values that takes
    SCAN = auto()  # an Along; the body, the indices that it binds, and the value of each at which it is read
    SORT = auto()  # the same
    RECURRENCE = auto()  # the same
    PREVIOUS = auto()  # nothing; the subscripts of a recurrence's own result, which it reads as of the step before
    GROUP = auto()  # the Reducer; the body, an index of a product's columns, and the size of the runs that it reduces
    VARIABLE = auto()  # the name of a value that a template provides; the indices that it varies with
    VECTOR = auto()  # the tensor; the subscripts of the first of several neighbours
    LANE = auto()  # nothing; one or two vectors and the position within them


SEQUENCES = (Form.SCAN, Form.SORT, Form.RECURRENCE)
# The operands after their body come in two halves: the indices that they bind, and values from outside.
HALF_BOUND = (Form.LOOP, *SEQUENCES)


class Op(StrEnum):
    """The operators and functions. Each has a row in `builtins.py`, and may carry an Accuracy."""

    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    FLOOR_DIVIDE = auto()
    MODULO = auto()
    POWER = auto()
    NEGATE = auto()
    BIT_NOT = auto()
    BIT_AND = auto()
    BIT_OR = auto()
    BIT_XOR = auto()
    SHIFT_LEFT = auto()
    SHIFT_RIGHT = auto()
    NOT = auto()
    AND = auto()
    OR = auto()
    LESS = auto()
    AT_MOST = auto()
    EQUAL = auto()
    UNEQUAL = auto()
    EXP = auto()
    EXP2 = auto()
    EXPM1 = auto()
    LOG = auto()
    LOG2 = auto()
    LOG1P = auto()
    SQRT = auto()
    RSQRT = auto()
    SIN = auto()
    COS = auto()
    TANH = auto()
    ERF = auto()
    ERFINV = auto()
    ATAN2 = auto()
    ABS = auto()
    SIGN = auto()
    FLOOR = auto()
    CEIL = auto()
    ROUND = auto()
    ISNAN = auto()
    ISINF = auto()
    POPCOUNT = auto()
    RANDOM = auto()
    MAX = auto()
    MIN = auto()
    CLAMP = auto()
    RELU = auto()
    SIGMOID = auto()
    SILU = auto()
    GELU = auto()
    GELU_TANH = auto()
    SOFTPLUS = auto()
    EXP_BELOW = auto()
    INVERSE_OR_ZERO = auto()
    LOG_TOTAL = auto()
    RANDOM_IN_RUN = auto()


class Reducer(StrEnum):
    SUM = auto()
    PROD = auto()
    MEAN = auto()
    MAX = auto()
    MIN = auto()
    LOGSUMEXP = auto()
    ANY = auto()
    ALL = auto()
    ARGMAX = auto()
    ARGMIN = auto()

    @property
    def gives_index(self) -> bool:
        return self in (Reducer.ARGMAX, Reducer.ARGMIN)


class Sweep(StrEnum):
    CUMSUM = auto()
    CUMPROD = auto()
    CUMMAX = auto()
    CUMMIN = auto()
    LOGCUMSUMEXP = auto()
    SORT = auto()
    ARGSORT = auto()
    RECURRENCE = auto()


# The reduction whose running value a scan is.
RUNNING = {
    Sweep.CUMSUM: Reducer.SUM,
    Sweep.CUMPROD: Reducer.PROD,
    Sweep.CUMMAX: Reducer.MAX,
    Sweep.CUMMIN: Reducer.MIN,
    Sweep.LOGCUMSUMEXP: Reducer.LOGSUMEXP,
}


@dataclass(frozen=True)
class Along:
    function: Sweep
    axis: int = 0  # which of the bound indices it runs along
    reverse: bool = False  # from the last position; or, for a sort, from the largest value
    exclusive: bool = False


class Accuracy(StrEnum):
    """Marks a function that may be approximated."""

    FAST = auto()
    ROUGH = auto()  # one instruction, good to about 10 bits
