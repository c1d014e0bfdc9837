"""Pointwise statements: a grid-stride loop over vectors, with tiles where reads run across the writes."""

from dataclasses import dataclass, replace
from functools import partial

from kernloom.language import make
from kernloom.language.algebra import is_size
from kernloom.language.builtins import BUILTINS
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, Statement, find, replace_nodes, walk
from kernloom.plan.compact import compact
from kernloom.plan.costs import code_size, instructions
from kernloom.plan.fusion import expressions_of, races, with_values
from kernloom.plan.lanes import LANE, MAX_VECTOR_BYTES, Lanes, block_threads, runs_across, vector_width
from kernloom.plan.map.option import TILE_SIDE, MapOption, Staged, adds_four
from kernloom.plan.merging import merger_of
from kernloom.plan.model import Target
from kernloom.plan.option import Option
from kernloom.plan.structs import BYTE, CType
from kernloom.spec.model import Schedule

KEYS = "threads vector unroll"
_MAX_STAGED_BYTES = 48 << 10
_NARROWEST_TILE = 16
_MAX_PRIVATE_BINS = 8192
_BLOCKED_ROWS = 4
_MOST_BLOCKED_LOADS = 16
_SPREAD, _SHORTEST_RUN = 4, 4
_MANY_READS = 8
_COSTLY_ROW = 16  # instructions that a row's elements share, from which vectors are spread too
_LONGEST_SPREAD = 600  # instructions for an element


@dataclass(frozen=True)
class MapProblem:
    family = "map"
    keys = KEYS
    stores: tuple[Statement, ...]
    indices: tuple[Expr, ...]

    def races(self, store: Statement, name: str) -> bool:
        return races(store, name, self.stores)

    def options(self, schedule: Schedule | None, target: Target) -> list[Option]:
        given = schedule or Schedule()
        given.allow_only(KEYS, "a map kernel")
        width = vector_width(expressions_of(self.stores), self.stores, self.indices[-1], given)
        widths = [width] if schedule or width == 1 else [width, 1]
        if across := self._crossing_reads():
            if given.unroll:
                raise given.refuse("unroll", "`unroll` has no meaning for a map kernel that transposes in tiles")
            narrow = [] if schedule else self._for_narrow_tiles(widths, across[0].args[-1], target)
            return [*narrow, *(self._tiled(each, across, given, target) for each in widths)]
        options = [self._looping(each, given, target) for each in widths]
        if not schedule and (blocked := self._blocked(options[0], target)):
            options.insert(0, blocked)
        if not schedule and (halves := self._in_halves(options[0], target)):
            options.insert(0, halves)
        if not schedule:
            options[-1:-1] = self._flat(width, target)
        if not schedule:
            options[-1:-1] = self._one_by_one(options[-1], target)
        histogram = next(filter(_is_histogram, self.stores), None)
        if histogram and not schedule:
            options.insert(0, self._with_private_bins(self._looping(width, given, target), histogram))
        return list(options)

    def _looping(self, width: int, schedule: Schedule, target: Target) -> MapOption:
        lanes = Lanes(self.indices[-1], width, target.facts)
        writes = [lanes.write(store) for store in self.stores]
        extent = self.indices[-1].extent
        whole = target.facts.is_multiple(extent, width) or any(
            need is make.divides(width, extent) for need in lanes.needs
        )
        loaded = sum(v.tensor.dtype.bits * width // 8 for v in find(Form.VECTOR, *(write.value for write in writes)))
        one_at_a_time = loaded >= 32 or (len(writes) == 1 and adds_four(writes[0], width))
        return MapOption(
            family="map",
            template="map/looping",
            name=f"map_x{width}",
            when=make.TRUE
            if whole or schedule.vector
            else make.apply(Op.OR, make.divides(width, extent), make.apply(Op.LESS, 8 * width, extent)),
            needs=make.conjunction(lanes.needs),
            vectors=lanes.vectors,
            stores=self.stores,
            threads=block_threads(schedule) or 256,
            indices=self.indices,
            width=width,
            unroll=schedule.unroll or (1 if one_at_a_time else 2 if loaded >= 16 or width >= 16 else 4),
            writes=writes,
            tail=[] if whole else [Lanes(self.indices[-1], 1, target.facts).write(store) for store in self.stores],
        )

    def _for_narrow_tiles(self, widths: list[int], across: Expr, target: Target) -> list[MapOption]:
        """Where a tile would be nearly empty, the caches turn the data."""
        sides = (make.apply(Op.LESS, index.extent, _NARROWEST_TILE) for index in (self.indices[-1], across))
        is_narrow = make.combine(Op.OR, sides, make.FALSE)
        options = [self._looping(width, Schedule(), target) for width in widths if is_narrow is not make.FALSE]
        return [replace(option, when=make.conjunction([is_narrow, option.when])) for option in options]

    def _in_halves(self, plain: MapOption, target: Target) -> MapOption | None:
        """For `a if c < H else b` along 2 H columns. A thread takes c and H + c, and so works out each branch once."""
        last, facts = self.indices[-1], target.facts
        tests = [test for test in find(Op.LESS, *expressions_of(self.stores)) if test.args[0] is last]
        sizes = (test.args[1] for test in tests if is_size(test.args[1]))
        half = next((size for size in sizes if facts.equal(make.apply(Op.MULTIPLY, 2, size), last.extent)), None)
        if half is None or plain.width == 1 or plain.indices != self.indices:
            return None
        index = make.index(last.name, half)
        lanes, writes = Lanes(index, plain.width, facts), []
        for side in (0, 1):
            known = {
                make.apply(Op.LESS, last, half): make.FALSE if side else make.TRUE,
                make.apply(Op.MODULO, last, half): index,
                make.apply(Op.FLOOR_DIVIDE, last, half): make.const(side),
                last: make.apply(Op.ADD, make.apply(Op.MULTIPLY, side, half), index),
            }
            for store in self.stores:
                moved = store.changed(partial(replace_nodes, replacements=known)).changed(facts.simplify)
                writes.append(replace(lanes.write(moved), suffix=str(side)))
        needs = make.conjunction([*lanes.needs, make.divides(plain.width, half)])
        indices, name = (*self.indices[:-1], index), f"{plain.name}_in_halves"
        return replace(
            plain,
            name=name,
            when=make.TRUE,
            needs=needs,
            vectors=lanes.vectors,
            indices=indices,
            unroll=1,
            writes=writes,
            tail=[],
        )

    def _flat(self, width: int, target: Target) -> list[MapOption]:
        """Rows that run on into each other need no alignment of their own."""
        if target.facts.is_multiple(self.indices[-1].extent, width) and width > 1:
            return []
        if not (merger := merger_of(self.indices, [], self.stores, target.facts)):
            return []
        flat = MapProblem(tuple(map(merger.statement, self.stores)), merger.indices(self.indices))
        options = flat._one_by_one(flat._looping(1, Schedule(), target), target)
        if width > 1:
            vectors = flat._looping(width, Schedule(), target)
            shared = (expr for expr in walk(*expressions_of(flat.stores)) if expr.free and not expr.uses(merger.index))
            is_costly = sum(map(instructions, shared)) >= _COSTLY_ROW
            options.insert(0, (is_costly and flat._spread(vectors, target)) or vectors)
        return [merger.option(option, self.stores) for option in options]

    def _blocked(self, plain: MapOption, target: Target) -> MapOption | None:
        """Each thread takes several neighbouring rows, if they share much of their work, as in a convolution."""
        if len(self.indices) < 2 or plain.width == 1:
            return None
        row, last = self.indices[-2:]
        if not all(
            (row, row.extent) in zip(store.subscripts, store.target.shape, strict=True) for store in self.stores
        ):
            return None  # rows past the end are dropped only by falling outside the tensor
        block = make.index(row.name, make.ceil_divide(row.extent, _BLOCKED_ROWS))
        indices = (*self.indices[:-2], block, last)
        lanes, writes = Lanes(last, plain.width, target.facts), []
        for step in range(_BLOCKED_ROWS):
            position = make.apply(Op.ADD, make.apply(Op.MULTIPLY, _BLOCKED_ROWS, block), step)
            for store in self.stores:
                moved = with_values(store, {row.name: position}, store.indices, target.facts)
                writes.append(replace(lanes.write(moved), suffix=str(step)))
            values = [write.value for write in writes]
            if not 0 < len(find(Form.VECTOR, *values)) <= _MOST_BLOCKED_LOADS:
                return None
        if _effort(values) > 0.62 * _BLOCKED_ROWS * _effort([write.value for write in plain.writes]):
            return None
        return replace(
            plain,
            name=f"{plain.name}_by_{_BLOCKED_ROWS}_rows",
            when=make.apply(Op.AT_MOST, 2 * _BLOCKED_ROWS, row.extent),
            needs=make.conjunction([*lanes.needs, make.divides(plain.width, last.extent)]),
            threads=128,
            indices=indices,
            unroll=1,
            writes=writes,
            tail=[],
        )

    def _one_by_one(self, plain: MapOption, target: Target) -> list[MapOption]:
        """What is faster than `plain`, which takes any layout, where vectors do not fit."""
        reads = find(Form.READ, *(write.value for write in plain.writes))
        option = self._spread(plain, target)
        if option is None and len(reads) >= _MANY_READS:
            option = replace(plain, name=f"{plain.name}_compact", unroll=1)
        values = [write.value for write in plain.writes]
        return [compact(option, self.indices, values, target.facts)] if option else []

    def _spread(self, plain: MapOption, target: Target) -> MapOption | None:
        """Each thread takes several elements or vectors of one row, and does the row's own work once."""
        last, width = self.indices[-1], plain.width
        when = make.apply(Op.AT_MOST, _SPREAD * _SHORTEST_RUN, last.extent)
        is_inside = all(
            store.subscripts[-1:] == (last,) and store.target.shape[-1] is last.extent for store in self.stores
        )
        if len(self.indices) < 2 or when is make.FALSE or not is_inside or code_size(self.stores) > _LONGEST_SPREAD:
            return None
        first = make.index(last.name, make.apply(Op.MULTIPLY, width, make.ceil_divide(last.extent, _SPREAD * width)))
        lanes, writes = Lanes(first, width, target.facts), []
        for step in range(_SPREAD):
            position = make.apply(Op.ADD, first, make.apply(Op.MULTIPLY, step, first.extent))
            for store in self.stores:  # what lies past the row's end is dropped by falling outside the tensor
                moved = with_values(store, {last.name: position}, store.indices, target.facts)
                writes.append(replace(lanes.write(moved), suffix=str(step)))
        return replace(
            plain,
            name=f"{plain.name}_by_{_SPREAD}",
            when=when,
            needs=make.conjunction(lanes.needs),
            vectors=lanes.vectors,
            indices=(*self.indices[:-1], first),
            unroll=1,
            writes=writes,
            tail=[],
        )

    def _with_private_bins(self, option: MapOption, store: Statement) -> MapOption:
        bins = store.target.shape[0]
        many = make.apply(Op.AT_MOST, make.apply(Op.MULTIPLY, 64, bins), make.product(i.extent for i in self.indices))
        option.shared.add("bins", CType.of(store.target.dtype), _MAX_PRIVATE_BINS)
        needs = make.conjunction([option.needs, make.apply(Op.AT_MOST, bins, _MAX_PRIVATE_BINS)])
        return replace(
            option, name=f"{option.name}_private", when=many, needs=needs, private=store, threads=512, unroll=4
        )

    def _crossing_reads(self) -> list[Expr]:
        """Reads that are contiguous along one other index, and strided along the last."""
        last = self.indices[-1]
        reads = find(Form.READ, *(store.value for store in self.stores))
        own = {index.name for index in self.indices}  # and not those of a loop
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

    def _tiled(self, width: int, reads: list[Expr], schedule: Schedule, target: Target) -> MapOption:
        last, across = self.indices[-1], reads[0].args[-1]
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
        writes = [lanes.write(replace(store, value=replace_nodes(store.value, variables))) for store in self.stores]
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
            stores=self.stores,
            threads=block_threads(schedule) or (128 if width > 1 else 256),
            indices=self.indices,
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


def _effort(values: list[Expr]) -> int:
    """Roughly the instructions for each element."""
    nodes = [expr for expr in walk(*values) if expr.op is Form.VECTOR or (expr.dtype.is_float and expr.uses(LANE))]
    return 1 + sum(
        4 if e.op is Form.VECTOR else 10 if isinstance(e.op, Op) and BUILTINS[e.op].ulps > 1 else 1 for e in nodes
    )


def _is_histogram(store: Statement) -> bool:
    return (
        store.adds
        and store.target.rank == 1
        and store.target.dtype is store.value.dtype
        and store.value.dtype.bits == 32
    )
