"""Transposes, in square tiles that turn in shared memory."""

from dataclasses import replace

from kernloom.language import make
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, Statement, find, replace_nodes
from kernloom.plan.lanes import MAX_VECTOR_BYTES, Lanes, block_threads, runs_across
from kernloom.plan.map.boxes import in_boxes
from kernloom.plan.map.option import TILE_SIDE, MapOption, Staged
from kernloom.plan.model import Target
from kernloom.plan.option import Option
from kernloom.plan.structs import BYTE
from kernloom.spec.model import Schedule

_MAX_STAGED_BYTES = 48 << 10
_NARROWEST_TILE, _LEAST_FILLED = 16, 40


def crossing_reads(stores: tuple[Statement, ...], indices: tuple[Expr, ...]) -> list[Expr]:
    """Reads that are contiguous along one other index, and strided along the last."""
    last = indices[-1]
    reads = find(Form.READ, *(store.value for store in stores))
    own = {index.name for index in indices}  # and not those of a loop
    crossing = [read for read in reads if runs_across(read, last) and read.free <= own]
    crossing = [read for read in crossing if read.args[-1] is crossing[0].args[-1]]
    narrow = any(
        i.extent.op is Form.CONST and i.extent.integer < _NARROWEST_TILE
        for read in crossing
        for i in (last, read.args[-1])
    )
    while sum(read.tensor.dtype.bytes for read in crossing) * TILE_SIDE**2 > _MAX_STAGED_BYTES:
        crossing.pop()
    return [] if narrow else crossing


def tiled(
    stores: tuple[Statement, ...],
    indices: tuple[Expr, ...],
    width: int,
    reads: list[Expr],
    schedule: Schedule,
    target: Target,
) -> MapOption:
    last, across = indices[-1], reads[0].args[-1]
    staged = [
        Staged(
            read,
            make.variable(f"staged{n}", read.dtype, last),
            MAX_VECTOR_BYTES // read.tensor.dtype.bytes if width > 1 else 1,
        )
        for n, read in enumerate(reads)
    ]
    variables = {each.read: each.variable for each in staged}
    lanes = Lanes(last, width, target.facts)
    writes = [lanes.write(replace(store, value=replace_nodes(store.value, variables))) for store in stores]
    needs = [
        *lanes.needs,
        make.divides(width, last.extent),
        *(make.divides(s.width, extent) for s in staged for extent in (across.extent, s.read.tensor.shape[-1])),
    ]
    option = MapOption(
        family="map",
        template="map/tiled",
        name=f"map_tiled_x{width}",
        needs=make.conjunction(needs) if width > 1 else make.TRUE,
        vectors=lanes.vectors | {each.read.tensor: each.width for each in staged if each.width > 1},
        stores=stores,
        threads=block_threads(schedule) or (128 if width > 1 else 256),
        indices=indices,
        width=width,
        unroll=1,
        writes=writes,
        tail=[],
        across=across,
        staged=staged,
    )
    for each in staged:
        option.shared.add(each.variable.name, BYTE, option.side, option.side * each.read.tensor.dtype.bytes)
    return option


def with_boxes(tiles: list[MapOption], target: Target) -> list[Option]:
    """Boxes take the calls for which vectors do not fit, or a square tile would be half empty."""
    *vectors, scalar = tiles
    if not (boxes := in_boxes(scalar.stores, scalar.indices, target)):
        return list(tiles)
    assert scalar.across
    is_filled = (make.apply(Op.AT_MOST, _LEAST_FILLED, i.extent) for i in (scalar.indices[-1], scalar.across))
    when = make.conjunction(is_filled)
    return [*(replace(each, when=when) for each in vectors if when is not make.FALSE), boxes, scalar]
