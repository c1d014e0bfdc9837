"""Reductions over the columns of shared rows, with whatever follows from them in the same rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from kernloom.hardware.architectures import MAX_CLUSTER
from kernloom.language import make
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, Statement, Tensor, find, replace_nodes, walk
from kernloom.plan.compact import compact
from kernloom.plan.costs import LONGEST_KEPT_ROW, Sizes, Work, points, work_of
from kernloom.plan.fusion import expressions_of, races
from kernloom.plan.lanes import MAX_VECTOR_BYTES, Lanes, block_threads, steps_along, vector_width
from kernloom.plan.merging import Merger, merger_of
from kernloom.plan.model import Target, Unavailable
from kernloom.plan.option import Option, by_name
from kernloom.plan.reduce.apart import reduced_and_mapped_apart
from kernloom.plan.reduce.few import FewOption, with_few_terms
from kernloom.plan.reduce.option import Held, ReduceOption, Skew
from kernloom.plan.reduce.passes import passes_over
from kernloom.plan.reduce.registers import (
    cached_vectors,
    held_values,
    rounded_once,
    rounded_values,
    saved_by_keeping,
    unrolls_for,
)
from kernloom.plan.structs import BARRIER, WORD
from kernloom.plan.walks import MOST_WALKED_INDICES, Stream, heaviest, users_of
from kernloom.spec.model import Schedule

KEYS = "threads vector unroll cluster split_k"
_LEAST_TINY_ROWS, _LONG = 1 << 16, 2048
_FEW_LANES = 4
_ROWS_FOR_SMALL_TEAMS, _ELEMENTS_FOR_LARGE_TEAMS = 1 << 14, 1 << 25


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

    @property
    def element_stores(self) -> list[Statement]:
        return [store for store in self.stores if not self.is_per_row(store)]

    @property
    def _is_heavy(self) -> bool:
        """Whether it writes so many tensors that a thread cannot hold the usual number of chunks."""
        return len(self.element_stores) > 2

    def races(self, store: Statement, name: str) -> bool:
        own = not self.is_per_row(store) and store.target.name not in self.scatters
        return races(store, name, self.stores, list(self.terms.values()) if own else None)

    def work(self, sizes: Sizes) -> Work:
        work = work_of(self.family, self.stores, sizes)
        if points(self.columns, sizes) > LONGEST_KEPT_ROW:
            return work
        saved = self._saved_by_keeping * points((*self.rows, *self.columns), sizes)
        return replace(work, operations=max(work.operations - saved, work.operations / (len(self.terms) + 1)))

    @cached_property
    def _saved_by_keeping(self) -> int:
        stages = [*([term] for term in self.terms.values()), expressions_of(self.element_stores)]
        return 0 if self.down_columns else saved_by_keeping(stages, self.rows, self.columns[-1])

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
        if schedule:
            return list(self._options(schedule, target))
        flat, own = self._flat(target), self._options(None, target)
        first_scalar = next(place for place, option in enumerate(own) if option.width == 1)
        vectors, few = [*flat, *own[:first_scalar]], [*self._few(1, target), *self._apart(target)]
        if self.down_columns:  # where a team would merge a state for each lane of its vectors
            return [*self._few_in_vectors(target), *few, *vectors, *own[first_scalar:]]
        return [*vectors, *few, *own[first_scalar:]]

    def few_options(self, target: Target) -> list[ReduceOption]:
        """For a launch that few calls take: one kernel with vectors, and one for any layout."""
        streamed = next(option for option in self._options(None, target) if not option.resident)
        streamed = replace(streamed, when=make.TRUE)
        scalar = [self.option(1, 4, False, Schedule(), target)] if streamed.width > 1 else []
        return [streamed, *scalar]

    def _merger(self, target: Target) -> Merger | None:
        merger = None
        for indices in (self.rows, self.columns) if self.down_columns else (self.columns,):
            if not target.facts.is_multiple(indices[-1].extent, MAX_VECTOR_BYTES):
                merger = merger or merger_of(indices, list(self.terms.values()), self.stores, target.facts)
        return merger

    def _merged(self, merger: Merger) -> "ReduceProblem":
        return replace(
            self,
            stores=tuple(map(merger.statement, self.stores)),
            rows=merger.indices(self.rows),
            columns=merger.indices(self.columns),
            terms={reduction: merger.expression(term) for reduction, term in self.terms.items()},
        )

    def _flat(self, target: Target) -> list[ReduceOption]:
        """Lines of a plane that run on into each other need no alignment of their own."""
        if not (merger := self._merger(target)):
            return []
        options = self._merged(merger)._options(None, target)
        return [merger.option(option, self.stores) for option in options if option.width > 1]

    def _few_in_vectors(self, target: Target) -> list[FewOption]:
        """Down columns. Wide results narrow the vectors, until single elements do as well."""
        if not self.down_columns:
            return []
        width = vector_width(
            [*self.terms.values(), *expressions_of(self.stores)], self.stores, self.rows[-1], Schedule()
        )
        if width < _FEW_LANES:
            return []
        is_aligned = target.facts.is_multiple(self.rows[-1].extent, MAX_VECTOR_BYTES)
        if not is_aligned and (merger := merger_of(self.rows, list(self.terms.values()), self.stores, target.facts)):
            return [merger.option(option, self.stores) for option in self._merged(merger)._few(width, target)]
        return self._few(width, target)

    def _few(self, width: int, target: Target) -> list[FewOption]:
        return with_few_terms(self.stores, self.rows, self.columns, self.terms, width, self.down_columns, target)

    def _apart(self, target: Target) -> list[Option]:
        def statistics(stores: Sequence[Statement]) -> list[ReduceOption]:
            return replace(self, stores=tuple(stores))._walked(target)

        return reduced_and_mapped_apart(
            self.stores, self.rows, self.columns, statistics, self._run_between_columns(), target
        )

    def _options(self, schedule: Schedule | None, target: Target) -> list[ReduceOption]:
        given = schedule or Schedule()
        given.allow_only(KEYS, "a reduce kernel")
        index = self.rows[-1] if self.down_columns else self.columns[-1]
        elements = self.element_stores
        width = vector_width([*self.terms.values(), *expressions_of(elements)], elements, index, given)
        cluster = self._cluster(given, target)
        streamed = self.option(width, given.unroll or self._streamed_unroll(width), False, given, target)
        if not schedule and self.down_columns and width > _FEW_LANES and streamed.has_compound_state:
            streamed = self._with_few_lanes(target)
        options = []
        if not self.down_columns and not given.split_k:
            unrolls = [given.unroll] if given.unroll else unrolls_for(streamed, self._is_short())
            options = [self.option(width, unroll, True, given, target) for unroll in unrolls]
            if len(options) > 2:  # the most that a thread can keep is for rows that would otherwise need a cluster
                options[1] = replace(options[1], max_cluster=1)
            if len(streamed.passes) == 1 and not streamed.element_writes and cluster == 0:
                # A single row of some length ends soonest in a cluster, which spares it a second launch.
                lone = [] if self.rows or schedule or self._is_short() else options[1:][-1:]
                options = [
                    replace(option, max_cluster=1) for option in options if option.unroll == 1 or self._is_short()
                ]
                options = [*self._for_tiny_rows(width, schedule, target), *options, *lone]
        if cluster > 1:
            return list(options[-1:])
        if schedule or width == 1:
            return [*options, *([] if schedule else self._walked(target)), streamed]
        scalar = self.option(1, 2, False, given, target)
        skewed = self._skewed(options[-1] if options and streamed.rereads else streamed, target)
        return [*options, streamed, *skewed, *self._walked(target), scalar]

    def _streamed_unroll(self, width: int) -> int:
        if self._is_heavy:
            return 2
        is_one_stream = width == 8 and len(find(Form.READ, *self.terms.values())) == 1 and not self.element_stores
        return 3 if self.down_columns and not is_one_stream else 4

    def _with_few_lanes(self, target: Target) -> ReduceOption:
        """Each lane has a state that is costly to merge. Large teams merge often, and had better have just one."""
        rows, columns = target.facts.count(self.rows), target.facts.count(self.columns)
        has_small_teams = make.apply(Op.AT_MOST, _ROWS_FOR_SMALL_TEAMS, rows)
        is_long = make.apply(Op.AT_MOST, _ELEMENTS_FOR_LARGE_TEAMS, make.apply(Op.MULTIPLY, rows, columns))
        option = self.option(_FEW_LANES, 4 if self._is_heavy else 8, False, Schedule(), target)
        return replace(option, when=make.apply(Op.OR, has_small_teams, is_long))

    def _walked(self, target: Target) -> list[ReduceOption]:
        """For any layout. A register holds a single element, so a thread needs many in flight."""
        reads = [read for read in find(Form.READ, *self.terms.values()) if read.uses(*self.columns)]
        if not (lead := heaviest(reads)) or max(len(self.rows), len(self.columns)) > MOST_WALKED_INDICES:
            return []
        is_light = sum(read.tensor.dtype.bits for read in reads) <= 16 and not self.element_stores
        unroll = 16 if is_light else 4 if self._is_heavy else 8
        option = self.option(1, unroll, False, Schedule(), target, walked=Stream.of(lead))
        option.column_users = users_of(self.columns, list(self.terms.values()), self.element_stores, target.facts)
        return [compact(option, (*self.rows, *self.columns), target.facts, moving=self.columns)]

    def _for_tiny_rows(self, width: int, schedule: Schedule | None, target: Target) -> list[ReduceOption]:
        """A thread spends most of its instructions on finding its row, so it had better not share one.

        Two vectors of each of several tensors also keep the memory busier than a loop over a long row does.
        """
        columns, rows = target.facts.count(self.columns), target.facts.count(self.rows)
        if schedule or columns.op is Form.CONST or not self.rows:
            return []
        is_tiny = make.conjunction([make.apply(Op.LESS, width, columns), make.apply(Op.AT_MOST, columns, 4 * width)])
        when = make.conjunction([is_tiny, make.apply(Op.AT_MOST, _LEAST_TINY_ROWS, rows)])
        option = self.option(width, 2, True, Schedule(), target)
        if len(option.fetched) >= 3:
            is_large = make.conjunction(make.apply(Op.AT_MOST, _LONG, count) for count in (rows, columns))
            when = make.apply(Op.OR, when, is_large)
        return [replace(option, when=when, max_cluster=1)]

    def _skewed(self, aligned: ReduceOption, target: Target) -> list[ReduceOption]:
        """For rows of any length. What has other subscripts than the rows' own is read element by element."""
        scalar = self.option(1, 1, aligned.resident, Schedule(), target)
        column, writes, own = self.columns[-1], scalar.element_writes, (*self.rows, self.columns[-1])
        roots = [*(r.term for r in scalar.reductions), *(write.value for write in writes)]
        places = [(read.tensor, read.args) for read in find(Form.READ, *roots) if read.uses(column)]
        places += [(write.store.target, write.subscripts) for write in writes]
        shape = tuple(index.extent for index in own)
        others = {tensor for tensor, at in places if at != own or tensor.shape != shape or tensor.dtype.is_packed}
        tensors = [tensor for tensor, _ in places if tensor not in others]
        lead = next((read for read in find(Form.READ, *roots) if read.tensor in tensors and read.uses(column)), None)
        if (
            self.down_columns
            or not lead
            or len(self.columns) > 1
            or any(write.store.target in others for write in writes)
            or target.facts.is_multiple(column.extent, aligned.width)
            or (needs := make.apply(Op.AT_MOST, 4 * aligned.width, column.extent)) is make.FALSE
        ):
            return []
        option = self.option(aligned.width, aligned.unroll, aligned.resident, Schedule(), target, skewed=tensors)
        skew, name = Skew(lead, by_name(tensors), scalar), f"{aligned.name}_skewed"
        option = replace(option, name=name, needs=needs, when=make.TRUE, vectors={}, skew=skew)
        taps = [read for read in find(Form.READ, *roots) if read.tensor in others]
        return [compact(option, own, target.facts, taps) if taps else option]

    def _run_between_columns(self) -> Expr:
        """How many results lie between one term and the next, in a dense tensor; or zero, if more than one index's."""
        lead = heaviest(find(Form.READ, *self.terms.values()))
        is_known = self.down_columns and lead and len(lead.args) > 1 and lead.args[-2] is self.columns[-1]
        return self.rows[-1].extent if is_known else make.ZERO

    def _is_short(self) -> bool:
        count = make.product(index.extent for index in self.columns)
        return count.op is Form.CONST and count.integer <= 4096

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

    def option(
        self,
        width: int,
        unroll: int,
        resident: bool,
        schedule: Schedule,
        target: Target,
        walked: Stream | None = None,
        skewed: Sequence[Tensor] | None = None,
    ) -> ReduceOption:
        varies = self.rows[-1:] if self.down_columns else ()
        down = bool(varies or walked)  # a walk's teams may lie either way
        lanes = Lanes((varies or self.columns)[-1], width, target.facts, skewed=skewed)
        plain_passes, results = passes_over(self.terms, self.columns, varies, saves_passes=not resident)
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
        if resident and unroll > 1:  # with one vector a thread, this was measured to slow a call of few rows
            element_writes = rounded_once(element_writes, [r.term for reductions in passes for r in reductions])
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
        method = "walked" if walked else "resident" if resident else "columns" if down else "streamed"
        waits = find(Form.REDUCE, *expressions_of(self.element_stores))
        is_costly = resident and saved_by_keeping(stages, self.rows) > 0
        held: list[list[Expr]] = [[] for _ in stages]
        if resident:
            held = held_values(stages) if is_costly else rounded_values(stages)
        # What depends on a result is left to the compiler to carry over.
        keeps_values = (
            is_costly and saved_by_keeping(stages, self.rows, held=[value for values in held for value in values]) > 0
        )
        option = ReduceOption(
            family="reduce",
            template="reduce/rows",
            name=f"reduce_{method}_{unroll}x{width}",
            needs=make.conjunction(lanes.needs),
            vectors=lanes.vectors,
            stores=self.stores,
            threads=fixed_threads or (1024 if (resident and unroll == 1) or (down and light and not walked) else 512),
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
            writes_early=bool(element_writes) and not resident and len(passes) == 1 and not waits,
            walked=walked,
            short_run=self._run_between_columns() if down else make.ZERO,
            keeps_packed=unroll > 1 and not keeps_values,
            held=[[Held.of(value, width) for value in values] for values in held],
            cached=cached_vectors(stages, self.rows, has_room=unroll == 1) if resident else [[] for _ in stages],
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
            vectors = 16 if len(self.rows) + len(self.columns) <= 3 else 4  # more indices make its place costly
            option.when = make.apply(
                Op.OR, make.apply(Op.LESS, columns, vectors * width), make.apply(Op.AT_MOST, rows, 128)
            )
        return option
