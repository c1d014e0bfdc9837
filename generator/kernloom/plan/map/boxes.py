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
from kernloom.plan.walks import MOST_WALKED_INDICES, Stream, is_plain

# As in native/walks.h.
_LANES, _THREADS, _SLOTS = 16, 256, 5120
_MOST_SLOT_BYTES = 12
_LIGHT = 24  # instructions for an element


@dataclass(kw_only=True)
class BoxOption(RowOption):
    indices: tuple[Expr, ...]
    staged: dict[Expr, Expr]  # each read that passes through shared memory, and the variable that stands for it
    writes: list[Write]
    unroll: int  # lanes that are worked out together
    lanes: int = _LANES  # that are loaded together

    @property
    def expressions(self) -> list[Expr]:
        return [*super().expressions, *self.indices]

    @property
    def streams(self) -> dict[str, Stream]:
        """By the names of their walks."""
        first = self.stores[0]
        reads = {f"{variable.name}_walk": Stream.of(read) for read, variable in self.staged.items()}
        return {"write_walk": Stream(first.target, first.subscripts), **reads}

    @property
    def own_parameters(self) -> list[Parameter]:
        return [Parameter("boxes", BOXES), *(Parameter(name, WALK) for name in self.streams)]

    @property
    def headers(self) -> list[str]:
        return ["walk"]

    def described(self) -> Iterator[str]:
        names = ", ".join(dict.fromkeys(read.tensor.name for read in self.staged))
        yield f"boxes of up to {_LANES * _THREADS:,} elements, shaped by the strides; {names} through shared memory"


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
    option = BoxOption(
        family="map",
        template="map/boxes",
        name="map_in_boxes",
        stores=tuple(stores),
        threads=2 * _THREADS,
        indices=indices,
        staged=staged,
        unroll=8 if code_size(stores) <= _LIGHT and len(stores) == 1 else 4,
        writes=[Write(store, replace_nodes(store.value, staged), store.subscripts, True) for store in stores],
    )
    for variable in staged.values():
        option.shared.add(variable.name, CType.of(variable.dtype), _SLOTS)
    return compact(option, indices, target.facts, moving=indices)
