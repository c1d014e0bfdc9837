"""Sorts the reductions of one launch into passes over its rows."""

from collections.abc import Mapping, Sequence

from kernloom.language import make
from kernloom.language.kinds import Form, Op, Reducer
from kernloom.language.tree import Expr, find, replace_nodes
from kernloom.plan.reduce.option import Reduction
from kernloom.plan.variance import about_the_centre, value_and_centre

_MOMENTS = ("squares", "total", "count")


def _spread_of(reduction: Expr, terms: Mapping[Expr, Expr], columns: Sequence[Expr]) -> tuple[Expr, Expr] | None:
    """The value and the centre of a variance, whose centre is a multiple of the sum of that value."""
    is_a_sum = reduction.reducer is Reducer.SUM
    found = value_and_centre(terms[reduction], lambda expr: expr.uses(*columns)) if is_a_sum else None
    if not found or found[1].op not in (Op.DIVIDE, Op.MULTIPLY) or find(Form.REDUCE, found[1].args[1]):
        return None
    total = found[1].args[0]
    return found if terms.get(total) is found[0] and total.reducer is Reducer.SUM else None


def passes_over(
    terms: Mapping[Expr, Expr], columns: Sequence[Expr], varies: Sequence[Expr], saves_passes: bool
) -> tuple[list[list[Reduction]], dict[Expr, Expr]]:
    """The reductions by pass, and what stands for their results, which differ along `varies`.

    If it `saves_passes`, a variance needs none of its own.
    """
    totals = {
        term.args[1]: total
        for total, term in terms.items()
        if total.reducer is Reducer.SUM and term.op is Op.EXP_BELOW and terms.get(term.args[1]) is term.args[0]
    }
    passes: list[list[Reduction]] = []
    results: dict[Expr, Expr] = {}
    levels: dict[Expr, int] = {}
    for reduction, term in terms.items():
        if reduction in results:
            continue
        if saves_passes and (spread := _spread_of(reduction, terms, columns)):
            value, centre = (replace_nodes(each, results) for each in spread)
            level, name = levels[spread[1].args[0]], f"moments{sum(map(len, passes))}"
            squares, total, count = (make.variable(f"{name}.{part}", value.dtype, *varies) for part in _MOMENTS)
            is_empty = make.apply(Op.EQUAL, count, 0)
            results[reduction] = make.select(is_empty, count, about_the_centre(squares, total, count, centre))
            levels[reduction] = level
            passes[level].append(Reduction(name, "moments", value, None))
            continue
        level = levels[reduction] = max((levels[inner] + 1 for inner in find(Form.REDUCE, term)), default=0)
        kind = "softmax" if reduction in totals else str(reduction.reducer)
        name = f"{kind}{sum(map(len, passes))}"
        ranks = reduction.reducer.gives_index
        part = "top" if kind == "softmax" else "index" if ranks else "value"
        results[reduction] = make.variable(f"{name}.{part}", reduction.dtype, *varies)
        if reduction in totals:
            levels[totals[reduction]] = level
            results[totals[reduction]] = make.variable(f"{name}.total", reduction.dtype, *varies)
        passes += [[]] * (level == len(passes))
        passes[level].append(Reduction(name, kind, replace_nodes(term, results), columns[-1] if ranks else None))
    return passes, results
