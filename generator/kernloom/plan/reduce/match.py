"""Finds the rows and columns that statements with reductions share."""

from functools import partial

from kernloom.language import make
from kernloom.language.algebra import with_ordered_sums
from kernloom.language.facts import Facts
from kernloom.language.kinds import Form, Op
from kernloom.language.show import show
from kernloom.language.tree import Expr, Statement, find, free_indices, replace_nodes
from kernloom.plan.fusion import body_over, expressions_of, over_indices, with_fast_math, with_values
from kernloom.plan.model import Misfit, Target
from kernloom.plan.reduce.problem import ReduceProblem


def _in_groups(store: Statement, extents: list[Expr], target: Target) -> Statement:
    """Puts n = c * g + j, wherever the store's reductions run over c terms and belong to groups n // c."""
    for quotient in find(Op.FLOOR_DIVIDE, *find(Form.REDUCE, store.value)):
        index, size = quotient.args
        if index in store.indices and size in extents and (count := _count_of_groups(index.extent, size, target.facts)):
            group, within = make.index(target.fresh_name("group"), count), make.index(target.fresh_name("within"), size)
            parts = {quotient: group, make.apply(Op.MODULO, index, size): within}
            value = make.apply(Op.ADD, make.apply(Op.MULTIPLY, size, group), within)
            indices = tuple(new for old in store.indices for new in ((group, within) if old is index else (old,)))
            store = store.changed(partial(replace_nodes, replacements=parts))
            store = with_values(store, {index.name: value}, indices, target.facts)
    return store


def _count_of_groups(extent: Expr, size: Expr, facts: Facts) -> Expr | None:
    """If groups of that size fill the extent exactly."""
    if facts.divides(size, extent):
        return facts.simplify(make.apply(Op.FLOOR_DIVIDE, extent, size))
    is_a_share = size.op is Op.FLOOR_DIVIDE and size.args[0] is extent and facts.divides(size.args[1], extent)
    return size.args[1] if is_a_share else None


def _rows_of(store: Statement) -> tuple[Expr, ...]:
    """Its indices that its reductions depend on."""
    free = {index for reduction in find(Form.REDUCE, *store.expressions) for index in free_indices(reduction)}
    return tuple(index for index in store.indices if index in free)


def match(stores: list[Statement], target: Target, column_names: list[str]) -> ReduceProblem:
    facts = target.facts
    scatters = frozenset(store.target.name for store in stores if store.writes_may_meet)
    if not (reductions := find(Form.REDUCE, *expressions_of(stores))):
        raise Misfit("it holds no reduction")
    extents = [index.extent for index in reductions[0].bound]
    stores = [_in_groups(store, extents, target) for store in stores]
    rows = _rows_of(next(store for store in stores if find(Form.REDUCE, *store.expressions)))
    columns: tuple[Expr, ...] = ()
    for position, store in enumerate(stores):
        if len(store.indices) == len(rows):
            stores[position] = over_indices(store, rows, facts)
            continue
        if not columns:
            own_rows = {*rows, *_rows_of(store)}
            own = tuple(index for index in store.indices if index not in own_rows)[-len(extents) :]
            fits = len(own) == len(extents) and all(facts.equal(i.extent, e) for i, e in zip(own, extents, strict=True))
            if not fits:
                raise Misfit(f"`{store.target.name}` runs over other columns than the reduction does")
            columns = own
        stores[position] = over_indices(store, (*rows, *columns), facts)
    taken = {index.name for store in stores for index in store.indices}
    columns = columns or tuple(
        make.index(target.fresh_name(name) if name in taken else name, extent)
        for name, extent in zip(column_names, extents, strict=False)
    )
    ordered = [store.changed(with_ordered_sums) for store in stores]  # equal reductions become one
    fast = with_fast_math(ordered, in_sums=True)
    terms = {}
    for reduction in find(Form.REDUCE, *expressions_of(fast)):
        own_extents = [index.extent for index in reduction.bound]
        if len(own_extents) != len(columns) or not all(map(facts.equal, own_extents, extents)):
            spans = (" x ".join(map(show, each)) for each in (extents, own_extents))
            raise Misfit("one reduction runs over {} and another over {}".format(*spans))
        if reduction.free != {index.name for index in rows}:
            raise Misfit("its reductions do not belong to the same rows")
        terms[reduction] = with_ordered_sums(body_over(reduction, columns))
    return ReduceProblem(fast, rows, columns, terms, scatters).with_contiguous_row_last()
