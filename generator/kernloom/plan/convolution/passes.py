"""How results leave a convolution's tile. A pass takes the sums one by one, or in windows that do not overlap."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from kernloom.hardware.dtypes import I32
from kernloom.language import make
from kernloom.language.algebra import polynomial
from kernloom.language.facts import Facts
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, Statement, find, replace_nodes
from kernloom.plan.convolution.recognition import Digits, in_digits
from kernloom.plan.lowering import inlined
from kernloom.plan.model import Misfit

MOST_SUMS = 32  # in a window
COLUMN_WINDOWS = (1, 2, 4, 8, 16)  # which divide every tile


@dataclass(frozen=True)
class Space:
    """The indices that a tile's sums run over."""

    groups: tuple[Expr, ...]
    column: Expr
    positions: tuple[Expr, ...]


@dataclass(frozen=True)
class Pass:
    space: Space  # in the stores' own indices, which count windows
    column_window: int
    windows: tuple[int, ...]
    sums: dict[Expr, tuple[int, ...]]  # each variable's place in the window, its column first
    stores: tuple[Statement, ...]


def window_along(subscripts: Sequence[Expr]) -> tuple[Expr, int, list[int]] | None:
    """The index, the window and the offsets, if each subscript is `window * index + offset`."""
    values = [polynomial(subscript) for subscript in subscripts]
    steps = [(value - value.constant).terms for value in values]
    if len(steps[0]) != 1 or any(step != steps[0] for step in steps):
        return None
    ((monomial, window),) = steps[0].items()
    offsets = [value.constant for value in values]
    is_index = len(monomial) == 1 and monomial[0].op is Form.INDEX
    return (monomial[0], window, offsets) if is_index and all(0 <= offset < window for offset in offsets) else None


def _tests_in_a_window(index: Expr, window: int, extent: Expr) -> dict[Expr, Expr]:
    """Cheaper forms of the tests whether its places exist, for a window that starts inside the extent."""
    start = polynomial(index) * window
    left = make.cast(make.apply(Op.MIN, (polynomial(extent) - start).expr(), window), I32)
    tests = {}
    for offset in range(1, window):
        place = (start + offset).expr()
        tests[make.apply(Op.AT_MOST, 0, place)] = make.TRUE
        tests[make.apply(Op.LESS, place, extent)] = make.apply(Op.LESS, offset, left)
    return tests


def _pass_of(store: Statement, total: Statement, space: Space, digits: Sequence[Digits], facts: Facts) -> Pass:
    reads = [read for read in find(Form.READ, store.value) if read.tensor == total.target]
    if store.scatters or store.target.dtype.is_packed or store.target.dtype.bits > 64:
        raise Misfit("what follows a convolution cannot scatter, or write 4-bit elements")
    if not 0 < len(reads) <= MOST_SUMS:
        raise Misfit(f"each element after a convolution takes 1 to {MOST_SUMS} of its sums")
    found: dict[Expr, tuple[Expr, int, list[int]]] = {}
    for axis, index in enumerate(total.indices):
        if not (along := window_along([read.args[axis] for read in reads])):
            raise Misfit("it reads the convolution's sums in windows that overlap, or in another order")
        own, window, _ = found[index] = along
        is_tiled = index is space.column or index in space.positions
        last_start = make.apply(Op.MULTIPLY, window, make.apply(Op.SUBTRACT, own.extent, 1))
        fits = facts.at_most(last_start, index.extent, margin=1) or (window == 1 and own.extent is index.extent)
        if not (fits if is_tiled else window == 1 and facts.equal(own.extent, index.extent)):
            raise Misfit(f"`{store.target.name}` runs over other indices than the convolution")
    used = [own for own, _, _ in found.values()]
    spare = [index for index in store.indices if index not in used]
    if len(set(used)) < len(used) or any(index.extent is not make.ONE for index in spare):
        raise Misfit("a convolution is used for more elements than it has")

    def along_index(index: Expr) -> tuple[Expr, int, list[int]]:
        return found.get(index, (index, 1, [0] * len(reads)))

    indices, (column_window, *windows), offsets = zip(*map(along_index, (space.column, *space.positions)), strict=True)
    if column_window not in COLUMN_WINDOWS:
        raise Misfit(f"a window of {column_window} channels does not divide a tile")
    sums, values = {}, dict.fromkeys(spare, make.ZERO)
    for read, place in zip(reads, zip(*offsets, strict=True), strict=True):
        variable = make.variable(f"sum {place}", read.dtype, *indices)
        sums[variable] = place
        values[read] = inlined(replace(total, value=make.variable("sum", read.dtype)), read.args, facts)
        values[read] = replace_nodes(values[read], {make.variable("sum", read.dtype): variable})
    store = store.changed(lambda expr: replace_nodes(expr, values))
    for index in (space.column, *space.positions):
        own, window, _ = along_index(index)
        store = store.changed(partial(replace_nodes, replacements=_tests_in_a_window(own, window, index.extent)))
    for each in digits:
        own_digits = replace(each, index=along_index(each.index)[0])
        store = store.changed(lambda expr: in_digits(expr, own_digits))  # noqa: B023
    groups = tuple(along_index(index)[0] for index in space.groups)
    store = replace(store, indices=(*groups, *indices[1:], indices[0]))
    return Pass(Space(groups, indices[0], indices[1:]), column_window, tuple(windows), sums, (store,))


def passes_of(
    stores: Sequence[Statement], total: Statement, space: Space, digits: Sequence[Digits], facts: Facts
) -> list[Pass]:
    """The stores read the sums from the target of `total`. Those with the same windows share a pass."""
    passes: dict[object, Pass] = {}
    for store in stores:
        own = _pass_of(store, total, space, digits, facts)
        key = (own.space, own.column_window, own.windows)
        if earlier := passes.get(key):
            own = replace(own, sums=earlier.sums | own.sums, stores=earlier.stores + own.stores)
        passes[key] = own
    return list(passes.values())


def tile_windows(passes: Sequence[Pass]) -> tuple[int, ...]:
    """What a tile's extents must be multiples of."""
    return tuple(math.lcm(*windows) for windows in zip(*(each.windows for each in passes), strict=True))
