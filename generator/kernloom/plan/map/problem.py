"""Pointwise statements: a grid-stride loop over vectors, with tiles where reads run across the writes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from kernloom.language import make
from kernloom.language.algebra import is_size
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, Statement, Tensor, accesses, find, replace_nodes, walk
from kernloom.plan.compact import compact
from kernloom.plan.costs import code_size, instructions
from kernloom.plan.fusion import expressions_of, races, with_values
from kernloom.plan.lanes import Lanes, block_threads, runs_across, vector_width
from kernloom.plan.map.blocking import by_several_rows
from kernloom.plan.map.boxes import in_boxes
from kernloom.plan.map.option import CloseLines, MapOption, adds_four
from kernloom.plan.map.ragged import for_moved_rows, for_ragged_rows, taps_in
from kernloom.plan.map.tiles import crossing_reads, tiled, with_boxes
from kernloom.plan.merging import Merger, merger_of, merger_of_all
from kernloom.plan.model import Target
from kernloom.plan.option import Option
from kernloom.plan.structs import CType
from kernloom.spec.model import Schedule

KEYS = "threads vector unroll"
_MAX_PRIVATE_BINS = 8192
_SPREAD, _SHORTEST_RUN = 4, 4
_MANY_READS, _MANY_AXES, _SHORT_AXIS = 8, 3, 8
_FARTHEST_LINE = 2 * _SHORT_AXIS
_STRIP_BYTES, _CACHED_BYTES = 1024, 16 << 20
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
        if across := crossing_reads(self.stores, self.indices):
            if given.unroll:
                raise given.refuse("unroll", "`unroll` has no meaning for a map kernel that transposes in tiles")
            tiles = [tiled(self.stores, self.indices, each, across, given, target) for each in widths]
            return list(tiles) if schedule else [*self._deinterleaving(width, target), *with_boxes(tiles, target)]
        options = [self._looping(each, given, target) for each in widths]
        return list(options) if schedule else self._built_in(options, target)

    def _built_in(self, options: list[MapOption], target: Target) -> list[Option]:
        """`options` has the plain loop with vectors, if there are any, and then the one for any layout."""
        width = options[0].width
        for special in (by_several_rows, self._in_halves, self._in_strips):
            if found := special(options[0], target):
                options.insert(0, found)
        *vectors, scalar = options
        if histogram := next(filter(_is_histogram, self.stores), None):
            vectors.insert(0, self._with_private_bins(self._looping(width, Schedule(), target), histogram))
        boxes = in_boxes(self.stores, self.indices, target)
        if boxes and any(
            runs_across(read, self.indices[-1]) and len(read.free) == len(self.indices) for read in boxes.staged
        ):
            return [*self._deinterleaving(width, target), boxes, scalar]  # a transpose with a short axis
        one_by_one: list[Option] = [boxes] if boxes else [*self._one_by_one(scalar, target)]
        flat = [option for option in self._flat(width, target) if option.width > 1 or not boxes]
        if boxes and not any(len(option.indices) == 1 for option in flat):
            flat += self._as_one_run(width, target) or self._with_moved_rows(width, target)
        vectors = [*self._with_flat_rows(width, target), *vectors] if len(vectors) == 1 else vectors
        return [*vectors, *flat, *for_ragged_rows(self.stores, self.indices, width, target), *one_by_one, scalar]

    def _looping(
        self, width: int, schedule: Schedule, target: Target, aligned: Sequence[Tensor] | None = None
    ) -> MapOption:
        """If `aligned` is given, only those tensors move in vectors."""
        lanes = Lanes(self.indices[-1], width, target.facts, skewed=aligned)
        writes = [lanes.write(store) for store in self.stores]
        extent = self.indices[-1].extent
        whole = target.facts.is_multiple(extent, width) or any(
            need is make.divides(width, extent) for need in lanes.needs
        )
        loaded = sum(v.tensor.dtype.bits * width // 8 for v in find(Form.VECTOR, *(write.value for write in writes)))
        gathers = [read for read in find(Form.READ, *(write.value for write in writes)) if accesses(*read.args)]
        one_at_a_time = (
            loaded >= 32 or len(gathers) >= _MANY_READS or (len(writes) == 1 and adds_four(writes[0], width))
        )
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

    def _deinterleaving(self, width: int, target: Target) -> list[MapOption]:
        """For reads along a very short axis. Neighbouring threads take its elements, so that L1 turns the data."""
        *outer, last = self.indices
        reads = find(Form.READ, *(store.value for store in self.stores))
        read = next((read for read in reads if runs_across(read, last) and read.args[-1] in outer), None)
        if not read or width == 1 or (when := make.apply(Op.AT_MOST, read.args[-1].extent, _SHORT_AXIS)) is make.FALSE:
            return []
        line_axis = max(axis for axis, subscript in enumerate(read.args) if subscript.uses(last))
        plain = self._looping(width, Schedule(), target)
        needs = make.conjunction([plain.needs, make.divides(width, last.extent)])
        option = replace(plain, name=f"{plain.name}_deinterleaving", when=when, needs=needs, unroll=2, tail=[])
        option = replace(option, fastest=read.args[-1], close_lines=CloseLines(read.tensor, line_axis, _FARTHEST_LINE))
        return [compact(option, self.indices, target.facts)]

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

    def _merged(self, merger: Merger) -> "MapProblem":
        return MapProblem(tuple(map(merger.statement, self.stores)), merger.indices(self.indices))

    def _flat(self, width: int, target: Target) -> list[MapOption]:
        """Rows that run on into each other need no alignment of their own."""
        if target.facts.is_multiple(self.indices[-1].extent, width) and width > 1:
            return []
        if not (merger := merger_of(self.indices, [], self.stores, target.facts)):
            return []
        flat = self._merged(merger)
        options = flat._one_by_one(flat._looping(1, Schedule(), target), target)
        if width > 1:
            vectors = flat._looping(width, Schedule(), target)
            shared = (expr for expr in walk(*expressions_of(flat.stores)) if expr.free and not expr.uses(merger.index))
            is_costly = sum(map(instructions, shared)) >= _COSTLY_ROW
            options.insert(0, (is_costly and flat._spread(vectors, target)) or vectors)
        return [merger.option(option, self.stores) for option in options]

    def _with_flat_rows(self, width: int, target: Target) -> list[MapOption]:
        """With many axes before the last, a vector's place would cost more than its arithmetic."""
        merger = merger_of(self.indices[:-1], [], self.stores, target.facts)
        if not merger or len(merger.run) < _MANY_AXES or width == 1:
            return []
        flat = self._merged(merger)
        option = flat._looping(width, Schedule(), target)
        return [replace(merger.option(option, self.stores), name=f"{option.name}_flat_rows")]

    def _as_one_run(self, width: int, target: Target) -> list[MapOption]:
        """Dense tensors of any shape keep their vectors. What is broadcast is gathered for each element."""
        is_aligned = target.facts.is_multiple(self.indices[-1].extent, width)
        if is_aligned or not (merger := merger_of_all(self.stores, self.indices, target.facts)):
            return []
        flat = self._merged(merger)
        looping = flat._looping(width, Schedule(), target, aligned=merger.tensors)
        option = compact(replace(looping, unroll=2), flat.indices, target.facts)
        return [replace(merger.option(option, self.stores), name=f"{option.name}_as_one_run")]

    def _with_moved_rows(self, width: int, target: Target) -> list[MapOption]:
        if taps_in(self.stores, self.indices[-1]):
            return []
        if not (merger := merger_of(self.indices, [], self.stores, target.facts)):
            return for_moved_rows(self.stores, self.indices, width, target)
        flat = self._merged(merger)
        options = for_moved_rows(flat.stores, flat.indices, width, target)
        return [merger.option(option, self.stores) for option in options]

    def _in_strips(self, plain: MapOption, target: Target) -> MapOption | None:
        """Rows that are gathered several times are taken a strip of columns at a time, which L2 can keep."""
        *rows, last = self.indices
        gathered = [v for v in find(Form.VECTOR, *(w.value for w in plain.writes)) if accesses(*v.args[:-1])]
        ends_with_the_row = all(
            not (s.scatters or s.adds) and s.target.shape[-1:] == (last.extent,) for s in self.stores
        )
        if not gathered or plain.indices != self.indices or not ends_with_the_row:
            return None
        table = gathered[0].tensor
        length, table_rows = _STRIP_BYTES * 8 // table.dtype.bits, make.product(table.shape[:-1])
        is_repeated = make.apply(Op.AT_MOST, table_rows, make.apply(Op.FLOOR_DIVIDE, target.facts.count(rows), 2))
        is_large = make.apply(Op.LESS, _CACHED_BYTES * 8 // table.dtype.bits, make.product(table.shape))
        strip = make.index(target.fresh_name("strip"), make.ceil_divide(last.extent, length))
        within = make.index(last.name, make.const(length))
        column = {last.name: make.apply(Op.ADD, make.apply(Op.MULTIPLY, length, strip), within)}
        indices = (strip, *rows, within)
        stores = tuple(with_values(store, column, indices, target.facts) for store in self.stores)
        option = MapProblem(stores, indices)._looping(plain.width, Schedule(), target)
        when = make.conjunction([is_repeated, is_large, make.apply(Op.AT_MOST, 2 * length, last.extent)])
        name = f"{plain.name}_in_strips"
        return None if when is make.FALSE else replace(option, name=name, when=when, stores=self.stores)

    def _one_by_one(self, plain: MapOption, target: Target) -> list[MapOption]:
        """What is faster than `plain`, which takes any layout, where vectors do not fit."""
        reads = find(Form.READ, *(write.value for write in plain.writes))
        option = self._spread(plain, target)
        if option is None and len(reads) >= _MANY_READS:
            option = replace(plain, name=f"{plain.name}_compact", unroll=1)
        return [compact(option, self.indices, target.facts, taps_in(self.stores, self.indices[-1]))] if option else []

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


def _is_histogram(store: Statement) -> bool:
    return (
        store.adds
        and store.target.rank == 1
        and store.target.dtype is store.value.dtype
        and store.value.dtype.bits == 32
    )
