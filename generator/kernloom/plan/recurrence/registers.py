"""A recurrence whose elements meet only in reductions along one short axis, so that a team can hold its state."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from kernloom.hardware.dtypes import F32
from kernloom.language import make
from kernloom.language.kinds import Accuracy, Form, Op
from kernloom.language.tree import Expr, Statement, find, node, replace_nodes, rewrite, walk
from kernloom.plan.compact import compact
from kernloom.plan.fusion import expressions_of
from kernloom.plan.lanes import MAX_VECTOR_BYTES, Lanes, Write
from kernloom.plan.merging import digits_of
from kernloom.plan.model import Misfit, Target
from kernloom.plan.option import Option
from kernloom.plan.recurrence.batches import Block
from kernloom.plan.recurrence.option import RegisterOption, Update
from kernloom.plan.recurrence.stages import Resolver
from kernloom.plan.reduce.option import Reduction
from kernloom.plan.sequences import Course, previous_reads
from kernloom.plan.structs import CType
from kernloom.plan.walks import Stream
from kernloom.spec.model import Schedule

_MOST_THREADS = 256
_MOST_HELD, _BEST_HELD = 48, 32  # elements of the state in a thread
_SPARE_REGISTERS = 48  # for those and for the next batch's reads
_SHORT_STEP = 250  # nodes, over a thread's elements


def _inner_axes(stores: Sequence[Statement], course: Course) -> Iterator[Expr]:
    """Those along which a store reduces the state, or a step reads other elements."""
    yield from (index for store in stores for index in course.rows if index not in store.indices)
    for sequence in find(Form.RECURRENCE, *expressions_of(stores)):
        for read in previous_reads(sequence.body) if len(sequence.bound) == len(course.indices) else ():
            yield from (
                own for at, bound, own in zip(read.args, sequence.bound, course.indices, strict=True) if at is not bound
            )


def _members_for(extent: int) -> int:
    """Few members exchange little, and many fill the GPU."""
    members, held = 1, min(max(extent // 4, 8), _BEST_HELD)
    while members < 32 and extent % (2 * members) == 0 and extent // members > held:
        members *= 2
    return members


def match(stores: tuple[Statement, ...], course: Course, target: Target) -> "RegisterProblem":
    axes = list(dict.fromkeys(_inner_axes(stores, course)))
    inner = axes[0] if axes else make.index(target.fresh_name("only"), make.ONE)
    if len(axes) > 1 or inner.extent.op is not Form.CONST or inner.extent.integer < 1:
        raise Misfit("a state stays in registers only if its elements meet along one axis of a fixed size")
    if inner.extent.integer // _members_for(inner.extent.integer) > _MOST_HELD:
        raise Misfit("its state is too large for the registers of a warp")
    resolver = Resolver(course, inner)
    results = tuple(map(resolver.store, stores))
    rows = tuple(index for index in course.rows if index is not inner)
    stages = [_changed(stage, partial(_with_quick_decays, step=course.step)) for stage in resolver.stages()]
    return RegisterProblem(stores, course, rows, inner, stages, results)


def _with_quick_decays(root: Expr, step: Expr) -> Expr:
    """exp(a * b), where b is the same at each step, takes its change of base once. That rounds b, as the product is."""

    def in_base_two(expr: Expr) -> Expr:
        if expr.op is not Op.EXP or expr.dtype is not F32 or expr.args[0].op is not Op.MULTIPLY:
            return expr
        fixed, varying = sorted(expr.args[0].args, key=lambda factor: factor.uses(step))
        if fixed.uses(step) or find(Form.VARIABLE, fixed):
            return expr
        rate = make.apply(Op.MULTIPLY, fixed, make.const(math.log2(math.e), F32))
        return node(Op.EXP2, F32, make.apply(Op.MULTIPLY, varying, rate), value=Accuracy.FAST)

    return rewrite(root, in_base_two)


def _is_early(expr: Expr) -> bool:
    """Whether it is a read that no state picks."""
    return expr.op is Form.READ and not find(Form.VARIABLE, expr)


def _changed(stage: Reduction | Update, change: Callable[[Expr], Expr]) -> Reduction | Update:
    if isinstance(stage, Reduction):
        return replace(stage, term=change(stage.term), position=stage.position and change(stage.position))
    return replace(stage, term=change(stage.term))


@dataclass(frozen=True)
class RegisterProblem:
    family = "recurrence"
    keys = ""
    stores: tuple[Statement, ...]
    course: Course
    rows: tuple[Expr, ...]
    inner: Expr
    stages: list[Reduction | Update]
    results: tuple[Statement, ...]  # the stores, with variables

    @property
    def _starts(self) -> dict[str, Expr]:
        return {stage.name: stage.start for stage in self.stages if isinstance(stage, Update) and stage.start}

    def races(self, store: Statement, name: str) -> bool:
        roots = [*(stage.term for stage in self.stages), *self._starts.values(), *expressions_of(self.results)]
        reads = [expr for expr in walk(*roots) if expr.touches_tensor and expr.tensor.name == name]
        is_own = (self.inner in store.indices or self.inner not in self.course.indices) and not store.scatters
        return not all(is_own and read.op is Form.READ and read.args == store.subscripts for read in reads)

    def options(self, schedule: Schedule | None, target: Target) -> list[Option]:
        """In the first, a block's rows lie along one index. The second takes any sizes and layouts."""
        (schedule or Schedule()).allow_only(self.keys, "a recurrence")
        flat = make.index(target.fresh_name("row"), target.facts.count(self.rows))
        general = self._option(flat, target, is_flat=True)
        streams = [*map(Stream.of, self._step_reads), *(Stream(s.target, s.subscripts) for s in self._batched_results)]
        across = min(reversed(self.rows), key=lambda row: self._block(row).cost(streams), default=flat)
        option = self._option(across, target, is_flat=False)
        if len(self.rows) > 1:
            option.when = make.apply(Op.AT_MOST, option.block.teams // 2, across.extent)
        option = compact(option, (*self.course.indices, across), target.facts)
        return [each for each in (option, general) if make.FALSE not in (each.needs, each.when)]

    @property
    def _early_reads(self) -> list[Expr]:
        each_step = [store for store in self.results if not self.course.is_final(store)]
        roots = [*(stage.term for stage in self.stages), *(store.value for store in each_step)]
        return list(filter(_is_early, walk(*roots, skip=_is_early)))

    @property
    def _step_reads(self) -> list[Expr]:
        return [read for read in self._early_reads if read.uses(self.course.step)]

    @property
    def _batched_results(self) -> list[Statement]:
        """Those with one element for each row and step."""
        return [
            store
            for store in self.results
            if not (self.course.is_final(store) or self.inner in store.indices or store.scatters)
        ]

    def _block(self, across: Expr) -> Block:
        members = _members_for(self.inner.extent.integer)
        threads = _MOST_THREADS if members >= 4 else 32 * members
        return Block(self.course.step, across, self.inner, threads // members, threads)

    def _option(self, across: Expr, target: Target, is_flat: bool) -> RegisterOption:
        course, inner, block = self.course, self.inner, self._block(across)
        digits = digits_of(across, self.rows, target.facts) if is_flat else {}
        placed = partial(replace_nodes, replacements=digits)
        members = block.threads // block.teams
        held = inner.extent.integer // members
        by_place = {placed(read): read for read in self._early_reads}
        batched = block.that_fit([read for read in by_place if read.uses(course.step)])
        fixed = [read for read in by_place if not read.uses(course.step)]
        leaving = {store: Stream(store.target, tuple(map(placed, store.subscripts))) for store in self._batched_results}
        values = [(store.value.dtype, stream) for store, stream in leaving.items()]
        block = block.with_longest_batch(batched, values, max(_SPARE_REGISTERS - held, _SPARE_REGISTERS // 2))
        names = {read: f"read{number}" for number, read in enumerate((*batched, *fixed))}
        variables = {
            by_place[read]: make.variable(name, read.dtype, *[inner] * read.uses(inner)) for read, name in names.items()
        }
        types = [*(read.dtype for read in batched), *(store.target.dtype for store in self.results)]
        width = min(4, MAX_VECTOR_BYTES // max(dtype.bytes for dtype in types), held & -held)
        lanes, alone = Lanes(inner, width, target.facts, skewed=() if is_flat else None), Lanes(inner, 1, target.facts)

        def in_a_step(root: Expr) -> Expr:
            return placed(replace_nodes(root, variables))

        direct = [store for store in self.results if store not in leaving]
        each_step = [store.changed(in_a_step) for store in direct if not course.is_final(store)]
        stages = [_changed(stage, lambda root: lanes.spread(in_a_step(root))) for stage in self.stages]
        starts = {name: lanes.spread(placed(start)) for name, start in self._starts.items()}
        writes = [lanes.write(store) for store in each_step if inner in store.indices]
        final_writes = [lanes.write(store.changed(placed)) for store in direct if course.is_final(store)]
        results: dict[str, Write] = {
            f"result{number}": alone.write(replace(store, value=in_a_step(store.value), subscripts=stream.subscripts))
            for number, (store, stream) in enumerate(leaving.items())
        }
        option = RegisterOption(
            family="recurrence",
            template="recurrence/registers",
            name=f"recurrence_in_registers{'_flat' * is_flat}",
            needs=make.conjunction(lanes.needs),
            vectors=lanes.vectors,
            stores=self.stores,
            threads=block.threads,
            rows=() if is_flat else tuple(row for row in self.rows if row is not across),
            step=course.step,
            reverse=course.reverse,
            members=members,
            writes=writes,
            block=block,
            chunks=held // width,
            width=width,
            stages=stages,
            starts=starts,
            fixed={names[read]: read for read in fixed},
            reads={block.batch(names[read], read.dtype, Stream.of(read)): read for read in batched},
            results={
                block.batch(name, write.value.dtype, Stream(write.store.target, write.subscripts)): write
                for name, write in results.items()
            },
            scatters=[alone.write(store) for store in each_step if inner not in store.indices],
            final_writes=final_writes,
            digits=list(digits.values()),
            is_short=held * sum(1 for _ in walk(*(stage.term for stage in stages))) <= _SHORT_STEP,
        )
        for batch in (*option.reads, *option.results):
            option.shared.add(batch.name, CType.of(batch.dtype), 2, batch.slots)
        return option
