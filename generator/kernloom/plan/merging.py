"""Takes neighbouring indices as one, where they always subscript neighbouring axes, such as those of an image.

A row of any length then runs on into the next, and an element's place takes fewer divisions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from kernloom.language import make
from kernloom.language.facts import Facts
from kernloom.language.kinds import Form, Op
from kernloom.language.ranges import integer_range
from kernloom.language.tree import Expr, Statement, Tensor, accesses, node, walk
from kernloom.plan.option import MergedAxes, Option

AnOption = TypeVar("AnOption", bound=Option)


@dataclass(frozen=True)
class Merger:
    run: tuple[Expr, ...]
    index: Expr  # which stands for them
    first_axes: dict[Tensor, int]
    digits: dict[Expr, Expr] = field(default_factory=dict)  # the run's indices, for what uses them apart

    def _spliced(self, items: tuple[Expr, ...], first: int, merged: Expr) -> tuple[Expr, ...]:
        return (*items[:first], merged, *items[first + len(self.run) :])

    def _tensor(self, tensor: Tensor) -> Tensor:
        return replace(tensor, shape=self._spliced(tensor.shape, self.first_axes[tensor], self.index.extent))

    @property
    def tensors(self) -> list[Tensor]:
        """With their axes merged."""
        return list(map(self._tensor, self.first_axes))

    def indices(self, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return tuple(self.index if index is self.run[-1] else index for index in indices if index not in self.run[:-1])

    def expression(self, root: Expr) -> Expr:
        """Reductions stay as they are, since a variable stands for each."""
        done: dict[Expr, Expr] = {}
        for expr in _outside_reductions([root]):
            if expr.op is Form.REDUCE or not expr.free or expr.op is Form.INDEX:
                done[expr] = self.digits.get(expr, expr)
            elif expr.op is Form.READ and expr.tensor in self.first_axes:
                subscripts = tuple(done[arg] for arg in expr.args)
                subscripts = self._spliced(subscripts, self.first_axes[expr.tensor], self.index)
                done[expr] = node(Form.READ, expr.dtype, *subscripts, value=self._tensor(expr.tensor))
            else:
                done[expr] = expr.with_args(done[arg] for arg in expr.args)
        return done[root]

    def statement(self, store: Statement) -> Statement:
        store = replace(store.changed(self.expression), indices=self.indices(store.indices))
        if store.target not in self.first_axes:
            return store
        subscripts = self._spliced(store.subscripts, self.first_axes[store.target], self.index)
        return replace(store, target=self._tensor(store.target), subscripts=subscripts)

    def option(self, option: AnOption, stores: tuple[Statement, ...]) -> AnOption:
        """Makes an option for the merged statements one for `stores`."""
        merged = {t.name: MergedAxes(self._tensor(t), first, len(self.run)) for t, first in self.first_axes.items()}
        return replace(option, name=f"{option.name}_flat", stores=stores, merged=merged)


def _outside_reductions(roots: Sequence[Expr]) -> list[Expr]:
    return list(walk(*roots, skip=lambda expr: expr.op is Form.REDUCE))


def _first_axis(tensor: Tensor, subscripts: tuple[Expr, ...], run: tuple[Expr, ...]) -> int | None:
    """If the run subscripts whole axes in a row, and no others."""
    first = next(axis for axis, subscript in enumerate(subscripts) if subscript.uses(*run))
    end = first + len(run)
    is_whole = subscripts[first:end] == run and tensor.shape[first:end] == tuple(index.extent for index in run)
    is_alone = not any(subscript.uses(*run) for subscript in subscripts[end:])
    return first if is_whole and is_alone and not tensor.dtype.is_packed else None


def _first_axes(run: tuple[Expr, ...], roots: Sequence[Expr], stores: Sequence[Statement]) -> dict[Tensor, int] | None:
    values = [*roots, *(store.value for store in stores)]
    nodes = _outside_reductions([*values, *(subscript for store in stores for subscript in store.subscripts)])
    operands = [arg for expr in nodes if expr.op not in (Form.READ, Form.REDUCE) for arg in expr.args]
    if not set(run).isdisjoint([*values, *operands]):
        return None
    places = [(expr.tensor, expr.args) for expr in nodes if expr.touches_tensor]
    places += [(store.target, store.subscripts) for store in stores]
    axes: dict[Tensor, int] = {}
    by_name: dict[str, int | None] = {}  # the versions of an update share one layout
    for tensor, subscripts in places:
        first = None
        if any(subscript in run for subscript in subscripts):
            if (first := _first_axis(tensor, subscripts, run)) is None:
                return None
            axes[tensor] = first
        if by_name.setdefault(tensor.name, first) != first:
            return None
    return axes


def merger_of(
    indices: tuple[Expr, ...], roots: Sequence[Expr], stores: Sequence[Statement], facts: Facts
) -> Merger | None:
    """For as many of the last indices as the stores and `roots` allow."""
    for start in range(len(indices) - 1):
        run = indices[start:]
        if axes := _first_axes(run, roots, stores):
            return Merger(run, make.index(run[-1].name, facts.count(run)), axes)
    return None


def merger_of_all(stores: Sequence[Statement], indices: tuple[Expr, ...], facts: Facts) -> Merger | None:
    """For the tensors that have all of the indices. Smaller ones are read at the digits of the one index left."""
    reads = accesses(*(store.value for store in stores))
    places = [*((read.tensor, read.args) for read in reads), *((store.target, store.subscripts) for store in stores)]
    whole = {tensor: 0 for tensor, at in places if at == indices and _first_axis(tensor, at, indices) == 0}
    names, apart = (
        {tensor.name for tensor in whole},
        [tensor for tensor, at in places if at != indices or tensor not in whole],
    )
    has_large_gathers = any(read.tensor not in whole and all(map(read.uses, indices)) for read in reads)
    if has_large_gathers or any(tensor.name in names for tensor in apart) or any(s.target not in whole for s in stores):
        return None
    flat = make.index(indices[-1].name, facts.count(indices))
    return Merger(indices, flat, whole, digits_of(flat, indices, facts))


def digits_of(flat: Expr, indices: Sequence[Expr], facts: Facts) -> dict[Expr, Expr]:
    """Each of the indices, from the one that counts through them all."""
    digits = {}
    for position, index in enumerate(indices):
        below = facts.count(indices[position + 1 :])
        if integer_range(below)[0] < 0:  # it wraps only if there is nothing to do, but a divider needs to know
            below = make.apply(Op.MAX, below, 0)
        above = make.apply(Op.FLOOR_DIVIDE, flat, below)
        digits[index] = make.apply(Op.MODULO, above, facts.count([index])) if position else above
    return digits
