"""A sum of squared distances from a centre, taken in blocks before that centre is known."""

from collections.abc import Callable

from kernloom.language import make
from kernloom.language.kinds import Op
from kernloom.language.tree import Expr


def value_and_centre(term: Expr, varies: Callable[[Expr], object]) -> tuple[Expr, Expr] | None:
    """If the term is the square of their difference, and only the value `varies`."""
    if term.op is not Op.MULTIPLY or not term.dtype.is_float:
        return None
    gap = term.args[0]
    if gap is not term.args[1] or gap.op is not Op.SUBTRACT or all(map(varies, gap.args)):
        return None
    return (gap.args[0], gap.args[1]) if varies(gap.args[0]) else (gap.args[1], gap.args[0])


def squared_gap(value: Expr, centre: Expr) -> Expr:
    gap = make.apply(Op.SUBTRACT, value, centre)
    return make.apply(Op.MULTIPLY, gap, gap)


def about_the_centre(squares: Expr, total: Expr, count: Expr, centre: Expr) -> Expr:
    """A block's share. Its `squares` are about its own mean, or about zero if that is not finite."""
    mean = make.apply(Op.DIVIDE, total, count)
    between = squared_gap(make.select(make.apply(Op.ISNAN, mean), centre, mean), centre)
    return make.apply(Op.ADD, squares, make.apply(Op.MULTIPLY, count, between))
