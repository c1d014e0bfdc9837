"""Reductions over the columns of shared rows, with whatever follows from them in the same rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernloom.hardware.architectures import MAX_CLUSTER
from kernloom.language import make
from kernloom.language.kinds import Form, Op, Reducer
from kernloom.language.tree import Expr, Statement, find, replace_nodes, walk
from kernloom.plan.compact import compact
from kernloom.plan.fusion import expressions_of, races
from kernloom.plan.lanes import MAX_VECTOR_BYTES, Lanes, block_threads, steps_along, vector_width
from kernloom.plan.merging import merger_of
from kernloom.plan.model import Target, Unavailable
from kernloom.plan.option import Option, by_name
from kernloom.plan.reduce.option import ReduceOption, Reduction, Skew
from kernloom.plan.structs import BARRIER, WORD
from kernloom.plan.variance import about_the_centre, value_and_centre
from kernloom.spec.model import Schedule

KEYS = "threads vector unroll cluster split_k"
_CACHED_REGISTERS = 32
_MOMENTS = ("squares", "total", "count")
_LEAST_TINY_ROWS = 1 << 16


@dataclass(frozen=True)
class ReduceProblem:
    family = "reduce"
    keys = KEYS
    stores: tuple[Statement, ...]
    rows: tuple[Expr, ...]
    columns: tuple[Expr, ...]
    terms: dict[Expr, Expr]  # each reduction's body, over `columns`; inner ones come first
    scatters: frozenset[str]

    def is_per_row(self, store: Statement) -> bool:
        return len(store.indices) == len(self.rows)

    def races(self, store: Statement, name: str) -> bool:
        own = not self.is_per_row(store) and store.target.name not in self.scatters
        return races(store, name, self.stores, list(self.terms.values()) if own else None)

    @property
    def down_columns(self) -> bool:
        return self.contiguous_row(self.rows[-1:]) is not None

    def contiguous_row(self, candidates: Sequence[Expr]) -> Expr | None:
        """The one along which more of the data is contiguous than along the columns."""
        votes: Counter[tuple[int, int]] = Counter()  # by the indices of a read, and its candidate's number or -1
        for term in self.terms.values():
            for read in walk(term, skip=lambda e: e.op is Form.REDUCE):
                if read.op is Form.READ and read.uses(*self.columns):
                    along = max((n for n, row in enumerate(candidates) if steps_along(read.args[-1], row)), default=-1)
                    if along >= 0 or read.args[-1].uses(*self.columns):
                        votes[len(read.free), along] += read.tensor.dtype.bits
        _, winner = max(votes, key=lambda vote: (vote[0], votes[vote], vote[1]), default=(0, -1))
        return candidates[winner] if winner >= 0 else None

    def with_contiguous_row_last(self) -> "ReduceProblem":
        """Neighbouring threads take neighbours along the last, whatever the order of the result's axes."""
        reads = [read for read in find(Form.READ, *self.terms.values()) if read.uses(*self.columns)]
        runs_along_columns = any(read.args[-1].uses(*self.columns) for read in reads)
        if self.down_columns or runs_along_columns or not (row := self.contiguous_row(self.rows)):
            return self
        return replace(self, rows=(*(each for each in self.rows if each is not row), row))

    def options(self, schedule: Schedule | None, target: Target) -> list[Option]:
        return [*([] if schedule else self._flat(target)), *self._options(schedule, target)]

    def few_options(self, target: Target) -> list[ReduceOption]:
        """For a launch that few calls take: one kernel with vectors, and one for any layout."""
        streamed = next(option for option in self._options(None, target) if not option.resident)
        scalar = [self._option(1, 4, False, Schedule(), target)] if streamed.width > 1 else []
        return [streamed, *scalar]

    def _flat(self, target: Target) -> list[ReduceOption]:
        """Lines of a plane that run on into each other need no alignment of their own."""
        merger = None
        for indices in (self.rows, self.columns) if self.down_columns else (self.columns,):
            if not target.facts.is_multiple(indices[-1].extent, MAX_VECTOR_BYTES):
                merger = merger or merger_of(indices, list(self.terms.values()), self.stores, target.facts)
        if not merger:
            return []
        flat = replace(
            self,
            stores=tuple(map(merger.statement, self.stores)),
            rows=merger.indices(self.rows),
            columns=merger.indices(self.columns),
            terms={reduction: merger.expression(term) for reduction, term in self.terms.items()},
        )
        return [merger.option(option, self.stores) for option in flat._options(None, target)]

    def _options(self, schedule: Schedule | None, target: Target) -> list[ReduceOption]:
        given = schedule or Schedule()
        given.allow_only(KEYS, "a reduce kernel")
        index = self.rows[-1] if self.down_columns else self.columns[-1]
        elements = [store for store in self.stores if not self.is_per_row(store)]
        width = vector_width([*self.terms.values(), *expressions_of(elements)], elements, index, given)
        cluster = self._cluster(given, target)
        streamed = self._option(width, given.unroll or (3 if self.down_columns else 4), False, given, target)
        options = []
        if not self.down_columns and not given.split_k:
            options = [self._option(width, unroll, True, given, target) for unroll in self._unrolls(streamed, given)]
            if len(options) > 2:  # the most that a thread can keep is for rows that would otherwise need a cluster
                options[1] = replace(options[1], max_cluster=1)
            if len(streamed.passes) == 1 and not streamed.element_writes and cluster == 0:
                options = [
                    replace(option, max_cluster=1) for option in options if option.unroll == 1 or self._is_short()
                ]
                options = [*self._for_tiny_rows(width, schedule, target), *options]
        if cluster > 1:
            return list(options[-1:])
        if schedule or width == 1:
            return [*options, streamed]
        scalar = self._option(1, 2, False, given, target)
        rereads = len(streamed.passes) > 1 or streamed.element_writes
        skewed = self._skewed(options[-1] if options and rereads else streamed, target)
        return [*options, streamed, *skewed, self._one_by_one(target), scalar]

    def _one_by_one(self, target: Target) -> ReduceOption:
        """A register holds a single element, so a thread needs many in flight."""
        terms = list(self.terms.values())
        reads = [read for read in find(Form.READ, *terms) if read.uses(*self.columns)]
        is_light = self.down_columns and len(terms) == len(reads) == 1
        option = self._option(1, 24 if is_light else 8, False, Schedule(), target)
        chunks = make.index("chunk", target.facts.count(self.columns))
        indices = (*self.columns, *self.rows) if self.down_columns else (*self.rows, *self.columns)
        return compact(option, (chunks, *indices), terms, target.facts)

    def _for_tiny_rows(self, width: int, schedule: Schedule | None, target: Target) -> list[ReduceOption]:
        """A thread spends most of its instructions on finding its row, so it had better not share one."""
        columns, rows = target.facts.count(self.columns), target.facts.count(self.rows)
        if schedule or columns.op is Form.CONST or not self.rows:
            return []
        is_tiny = make.conjunction([make.apply(Op.LESS, width, columns), make.apply(Op.AT_MOST, columns, 4 * width)])
        when = make.conjunction([is_tiny, make.apply(Op.AT_MOST, _LEAST_TINY_ROWS, rows)])
        return [replace(self._option(width, 2, True, Schedule(), target), when=when, max_cluster=1)]

    def _skewed(self, aligned: ReduceOption, target: Target) -> list[ReduceOption]:
        """For rows of any length, if everything that runs along them has the same subscripts."""
        scalar = self._option(1, 1, aligned.resident, Schedule(), target)
        column, writes = self.columns[-1], scalar.element_writes
        roots = [*(r.term for r in scalar.reductions), *(write.value for write in writes)]
        reads = [read for read in find(Form.READ, *roots) if read.uses(column)]
        subscripts = {*(read.args for read in reads), *(write.subscripts for write in writes)}
        tensors = [*(read.tensor for read in reads), *(write.store.target for write in writes)]
        if (
            self.down_columns
            or not reads
            or len(self.columns) > 1
            or subscripts != {(*self.rows, column)}
            or target.facts.is_multiple(column.extent, aligned.width)
            or any(t.dtype.is_packed or t.shape != tuple(i.extent for i in reads[0].args) for t in tensors)
            # Lanes takes these as aligned.
            or any(expr.uses(column) for expr in walk(*roots) if expr.op in (Op.FLOOR_DIVIDE, Op.RANDOM))
        ):
            return []
        needs = make.apply(Op.AT_MOST, 4 * aligned.width, column.extent)
        skew = Skew(reads[0], by_name(tensors), scalar)
        option = replace(aligned, name=f"{aligned.name}_skewed", needs=needs, when=make.TRUE, vectors={}, skew=skew)
        return [] if needs is make.FALSE else [option]

    def _is_short(self) -> bool:
        count = make.product(index.extent for index in self.columns)
        return count.op is Form.CONST and count.integer <= 4096

    def _unrolls(self, streamed: ReduceOption, schedule: Schedule) -> list[int]:
        if schedule.unroll:
            return [schedule.unroll]
        roots = [*(r.term for r in streamed.reductions), *(write.value for write in streamed.element_writes)]
        kept = [vector for vector in find(Form.VECTOR, *roots) if not self.rows or vector.uses(*self.rows)]
        registers = sum(max(1, vector.tensor.dtype.bits * streamed.width // 32) for vector in kept)
        most = next((unroll for unroll in (8, 4, 2) if unroll * registers <= _CACHED_REGISTERS), 1)
        if self._is_short():
            chunks = make.product(index.extent for index in self.columns).integer // streamed.width
            return [min(most, 4, max(1, chunks // 4))]
        return sorted({1, min(most, 4), most})

    def _cluster(self, schedule: Schedule, target: Target) -> int:
        shape = schedule.cluster_shape() or (0,)
        cluster = shape[-1]
        if cluster > MAX_CLUSTER or any(count != 1 for count in shape[:-1]):
            raise schedule.refuse(
                "cluster", f"a reduce kernel's `cluster` is the 1 to {MAX_CLUSTER} blocks that share a row"
            )
        if cluster > 1 and (self.down_columns or schedule.split_k):
            raise schedule.refuse("cluster", "a `cluster` keeps a contiguous row on chip; use `split_k` alone here")
        if cluster > 1 and not target.arch.has_tma:
            raise Unavailable("clusters need sm_90 or later")
        return cluster

    def _spread_of(self, reduction: Expr) -> tuple[Expr, Expr] | None:
        """The value and the centre of a variance, whose centre is a multiple of the sum of that value."""
        is_a_sum = reduction.reducer is Reducer.SUM
        found = value_and_centre(self.terms[reduction], lambda expr: expr.uses(*self.columns)) if is_a_sum else None
        if not found or found[1].op not in (Op.DIVIDE, Op.MULTIPLY) or find(Form.REDUCE, found[1].args[1]):
            return None
        total = found[1].args[0]
        return found if self.terms.get(total) is found[0] and total.reducer is Reducer.SUM else None

    def _passes(self, saves_passes: bool) -> tuple[list[list[Reduction]], dict[Expr, Expr]]:
        """The reductions by pass, and what stands for their results. If it `saves_passes`, a variance needs none."""
        varies = self.rows[-1:] if self.down_columns else ()
        totals = {
            term.args[1]: total
            for total, term in self.terms.items()
            if total.reducer is Reducer.SUM and term.op is Op.EXP_BELOW and self.terms.get(term.args[1]) is term.args[0]
        }
        passes: list[list[Reduction]] = []
        results: dict[Expr, Expr] = {}
        levels: dict[Expr, int] = {}
        for reduction, term in self.terms.items():
            if reduction in results:
                continue
            if saves_passes and (spread := self._spread_of(reduction)):
                value, centre = (replace_nodes(each, results) for each in spread)
                level, name = levels[spread[1].args[0]], f"moments{sum(map(len, passes))}"
                squares, total, count = (make.variable(f"{name}.{part}", value.dtype) for part in _MOMENTS)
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
            passes[level].append(
                Reduction(name, kind, replace_nodes(term, results), self.columns[-1] if ranks else None)
            )
        return passes, results

    def _option(self, width: int, unroll: int, resident: bool, schedule: Schedule, target: Target) -> ReduceOption:
        down = self.down_columns
        lanes = Lanes(self.rows[-1] if down else self.columns[-1], width, target.facts)
        plain_passes, results = self._passes(saves_passes=not resident and not down)
        passes = [
            [
                replace(r, term=lanes.spread(r.term), position=r.position and lanes.spread(r.position))
                for r in reductions
            ]
            for reductions in plain_passes
        ]
        row_writes, element_writes = [], []
        for store in self.stores:
            resolved = store.changed(lambda expr: replace_nodes(expr, results))
            if self.is_per_row(store):
                row_writes.append((lanes if down else Lanes(lanes.index, 1, target.facts)).write(resolved))
            else:
                element_writes.append(lanes.write(resolved))
        if not target.facts.is_multiple(lanes.index.extent, width):
            lanes.needs.append(make.divides(width, lanes.index.extent))
        written = [e for write in element_writes for e in (write.value, *write.subscripts)]
        stages = [*([r.term for r in reductions] for reductions in passes), written]
        fixed_threads = block_threads(schedule) or 0
        if fixed_threads & fixed_threads - 1 and down:
            raise schedule.refuse("threads", f"down columns, `threads` must be a power of two, not {fixed_threads}")
        cluster = self._cluster(schedule, target)
        # 1,024 threads have 64 registers each.
        light = (
            len(find(Form.VECTOR, *(root for roots in stages for root in roots))) * unroll <= 4
            and sum(r.state_bytes for rs in passes for r in rs) <= 4
            and len(self.rows) <= 3
        )
        option = ReduceOption(
            family="reduce",
            template="reduce/rows",
            name=f"reduce_{'resident' if resident else 'columns' if down else 'streamed'}_{unroll}x{width}",
            needs=make.conjunction(lanes.needs),
            vectors=lanes.vectors,
            stores=self.stores,
            threads=fixed_threads or (1024 if (resident and unroll == 1) or (down and light) else 512),
            rows=self.rows,
            columns=self.columns,
            down_columns=down,
            resident=resident,
            width=width,
            unroll=unroll,
            fixed_threads=fixed_threads,
            max_cluster=cluster
            or (MAX_CLUSTER if resident and unroll > 1 and target.arch.hopper and not self._is_short() else 1),
            cluster=cluster,
            parts=schedule.split_k or 0,
            passes=passes,
            row_writes=row_writes,
            element_writes=element_writes,
            cached=_cached_vectors(stages, self.rows, early=unroll == 1) if resident else [[] for _ in stages],
        )
        count = make.product(index.extent for index in self.columns)
        if resident and count.op is Form.CONST and 0 < count.integer // width <= 32 * unroll and cluster < 2:
            chunks = count.integer // width
            option.fixed_team = (1 << (-(-chunks // unroll) - 1).bit_length(), chunks)
        warps = option.threads // 32
        state_words = max(r.state_bytes for r in option.reductions) // 4
        option.shared.add("slots", WORD, option.merged_at_once * warps * (32 if down else 1), state_words)
        if option.max_cluster > 1:
            for reduction in option.reductions:
                option.shared.add(reduction.name, WORD, warps * option.max_cluster, reduction.state_bytes // 4)
            option.shared.add("barriers", BARRIER, len(option.reductions))
        if resident and unroll == 1 and not schedule.unroll and not self._is_short():
            # One vector a thread hides no latency, so it suits only short rows, or so few that latency is all there is.
            columns, rows = (make.product(index.extent for index in indices) for indices in (self.columns, self.rows))
            option.when = make.apply(Op.OR, make.apply(Op.LESS, columns, 16 * width), make.apply(Op.AT_MOST, rows, 128))
        return option


def _cached_vectors(stages: list[list[Expr]], rows: tuple[Expr, ...], early: bool) -> list[list[Expr]]:
    cached: list[list[Expr]] = [[] for _ in stages]
    seen: set[Expr] = set()
    for stage, roots in enumerate(stages):
        for vector in find(Form.VECTOR, *roots):
            # What only the writes read, and all rows share, comes from cache and is not worth registers.
            is_shared = stage == len(stages) - 1 and not early and not (rows and vector.uses(*rows))
            if vector not in seen and not is_shared:
                seen.add(vector)
                cached[0 if early and not find(Form.VARIABLE, vector) else stage].append(vector)
    return cached
