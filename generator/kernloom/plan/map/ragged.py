"""Windows whose results have rows of any length. A thread still takes neighbours, and loads what they share once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from kernloom.language import make
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, Statement, find, substitute
from kernloom.plan.compact import compact
from kernloom.plan.costs import code_size
from kernloom.plan.fusion import expressions_of, with_values
from kernloom.plan.lanes import LANE, Lanes, stride_along
from kernloom.plan.map.option import MapOption
from kernloom.plan.model import Target

_LONGEST = 1000  # instructions for an element, of which each lane gets a copy
_SHORTEST_ROW, _SHORTEST_MOVED_ROW = 12, 64


@dataclass(kw_only=True)
class RaggedOption(MapOption):
    lane_values: dict[Statement, list[Expr]]

    @property
    def headers(self) -> list[str]:
        return ["ragged"]


def taps_in(stores: Sequence[Statement], index: Expr) -> list[Expr]:
    """The reads of tensors that are read at several places along the index."""
    reads = [
        read for read in find(Form.READ, *expressions_of(stores)) if read.args and stride_along(read.args[-1], index)
    ]
    counts = Counter((read.tensor, read.args[:-1]) for read in reads)
    return [read for read in reads if counts[read.tensor, read.args[:-1]] > 1]


def _fills_rows(store: Statement, width: int) -> bool:
    target = store.target
    is_whole = store.subscripts == store.indices and target.shape == tuple(index.extent for index in store.indices)
    return is_whole and not store.adds and not target.dtype.is_packed and 32 <= width * target.dtype.bits <= 128


def for_ragged_rows(
    stores: Sequence[Statement], indices: tuple[Expr, ...], width: int, target: Target
) -> list[MapOption]:
    """One kernel for inputs whose rows are aligned, and one for the others."""
    last, taps = indices[-1], taps_in(stores, indices[-1])
    if not taps or not (first := _first_of_a_vector(stores, indices, width, target)):
        return []
    aligned, scalar = (Lanes(first, width, target.facts, skewed=skewed) for skewed in (None, ()))
    options = [_option(stores, indices, each, _SHORTEST_ROW, target) for each in (aligned, scalar)]
    wants_vectors = aligned.vectors and make.divides(width, last.extent) not in aligned.needs
    shares_elements = all(stride_along(read.args[-1], last) == 1 for read in taps)
    return [option for option, is_wanted in zip(options, (wants_vectors, shares_elements), strict=True) if is_wanted]


def for_moved_rows(
    stores: Sequence[Statement], indices: tuple[Expr, ...], width: int, target: Target
) -> list[MapOption]:
    """For long rows of any length that change their order. Boxes would turn what needs no turning."""
    first = _first_of_a_vector(stores, indices, width, target)
    if not first or width <= 4:  # wider elements reach the memory's speed one by one
        return []
    return [_option(stores, indices, Lanes(first, width, target.facts, skewed=()), _SHORTEST_MOVED_ROW, target)]


def _first_of_a_vector(
    stores: Sequence[Statement], indices: tuple[Expr, ...], width: int, target: Target
) -> Expr | None:
    """Its last lanes lie past the row's end, so no read may count as inside by the row's extent."""
    last = indices[-1]
    if len(indices) < 2 or width == 1 or not all(_fills_rows(store, width) for store in stores):
        return None
    is_short = make.apply(Op.AT_MOST, _SHORTEST_ROW, last.extent) is make.FALSE
    if code_size(stores) > _LONGEST or is_short or target.facts.is_multiple(last.extent, width):
        return None
    return make.index(last.name, make.apply(Op.MULTIPLY, width, make.ceil_divide(last.extent, width)))


def _option(
    stores: Sequence[Statement], indices: tuple[Expr, ...], lanes: Lanes, shortest: int, target: Target
) -> MapOption:
    own, values = (*indices[:-1], lanes.index), {}
    for store in stores:
        moved = with_values(store, {indices[-1].name: lanes.index}, own, target.facts)
        spread = lanes.spread(moved.value)
        values[moved] = [
            target.facts.simplify(substitute(spread, {LANE.name: make.const(n)})) for n in range(lanes.width)
        ]
    option = RaggedOption(
        family="map",
        template="map/ragged",
        name=f"map_x{lanes.width}_ragged" + "_reads" * (not lanes.vectors),
        when=make.apply(Op.AT_MOST, shortest, indices[-1].extent),
        needs=make.conjunction(lanes.needs),
        vectors=lanes.vectors,
        stores=tuple(stores),
        threads=128,
        indices=own,
        width=lanes.width,
        unroll=1,
        writes=[],
        tail=[],
        lane_values=values,
    )
    reads = taps_in(list(values), lanes.index) or find(Form.READ, *expressions_of(list(values)))
    return compact(option, own, target.facts, reads)
