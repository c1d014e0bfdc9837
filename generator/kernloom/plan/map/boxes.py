"""Pointwise statements on tensors of any layout, in boxes that pass through shared memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernloom.language import make
from kernloom.language.kinds import Form
from kernloom.language.tree import Expr, Statement, find, replace_nodes
from kernloom.plan.compact import compact
from kernloom.plan.costs import code_size
from kernloom.plan.lanes import Write, runs_across
from kernloom.plan.model import Target
from kernloom.plan.option import RowOption
from kernloom.plan.structs import BOXES, WALK, CType, Parameter
from kernloom.plan.walks import MOST_WALKED_INDICES, Stream, is_plain, users_of

# As in native/walks.h.
_LANES, _THREADS, _SLOTS = 16, 256, 5120
_MOST_SLOT_BYTES = 12
_LIGHT, _HEAVY = 24, 100  # instructions for an element


@dataclass(kw_only=True)
class BoxOption(RowOption):
    indices: tuple[Expr, ...]
    staged: dict[Expr, Expr]  # each read that passes through shared memory, and the variable that stands for it
    writes: list[Write]
    unroll: int  # lanes that are worked out together
    lanes: int = _LANES  # that are loaded together
    users: list[Stream]  # if the launcher may join indices that follow each other
    in_vectors: list[Stream]  # those that take vectors, where a call's box allows it

    @property
    def expressions(self) -> list[Expr]:
        return [*super().expressions, *self.indices]

    @property
    def streams(self) -> dict[str, Stream]:
        """By the names of their walks."""
        first = self.stores[0]
        reads = {f"{variable.name}_walk": Stream.of(read) for read, variable in self.staged.items()}
        return {"write_walk": Stream(first.target, first.subscripts), **reads}

    def takes_vectors(self, walk: str) -> bool:
        return self.streams[walk] in self.in_vectors

    @property
    def own_parameters(self) -> list[Parameter]:
        return [Parameter("boxes", BOXES), *(Parameter(name, WALK) for name in self.streams)]

    @property
    def headers(self) -> list[str]:
        return ["walk"]

    def described(self) -> Iterator[str]:
        names = ", ".join(dict.fromkeys(read.tensor.name for read in self.staged))
        yield f"boxes of up to {_LANES * _THREADS:,} elements, shaped by the strides; {names} through shared memory"


def _gains_by_vectors(stream: Stream, target: Target) -> bool:
    """Wider elements reach the memory's speed one by one."""
    are_indices = all(subscript.op is Form.INDEX for subscript in stream.subscripts)
    return stream.tensor.dtype.bits in (8, 16) and are_indices and stream.is_inside(target.facts)


def in_boxes(stores: Sequence[Statement], indices: tuple[Expr, ...], target: Target) -> BoxOption | None:
    """None, if no read would gain by it."""
    if not 1 < len(indices) <= MOST_WALKED_INDICES:
        return None
    staged: dict[Expr, Expr] = {}
    reads = find(Form.READ, *(store.value for store in stores))
    for read in reads:
        has_room = sum(each.dtype.bytes for each in (*staged, read)) <= _MOST_SLOT_BYTES
        is_large = set(indices) <= set(read.args) or runs_across(read, indices[-1])
        if is_plain(read, indices) and is_large and has_room:
            staged[read] = make.variable(f"staged{len(staged)}", read.dtype)
    others = [read for read in reads if read not in staged and len(read.free) == len(indices)]
    if not staged or len(others) > 1:  # the taps of a window share their addresses only along a fixed index
        return None
    streams = list(map(Stream.of, staged))
    if len(stores) == 1 and not stores[0].adds and stores[0].subscripts == indices and code_size(stores) <= _HEAVY:
        streams.append(Stream(stores[0].target, indices))
    option = BoxOption(
        family="map",
        template="map/boxes",
        name="map_in_boxes",
        stores=tuple(stores),
        threads=2 * _THREADS,
        indices=indices,
        staged=staged,
        users=users_of(indices, [], stores, target.facts),
        in_vectors=[stream for stream in streams if _gains_by_vectors(stream, target)],
        unroll=8 if code_size(stores) <= _LIGHT and len(stores) == 1 else 4,
        writes=[Write(store, replace_nodes(store.value, staged), store.subscripts, True) for store in stores],
    )
    for variable in staged.values():
        option.shared.add(variable.name, CType.of(variable.dtype), _SLOTS)
    return compact(option, indices, target.facts, moving=indices)
