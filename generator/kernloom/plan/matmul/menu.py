"""The tilings that every matmul kernel is compiled with. At a call, a cost model picks among them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from kernloom.faults import SpecError
from kernloom.hardware.mma import FP8
from kernloom.language import make
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, Statement, find, walk
from kernloom.plan.costs import instructions
from kernloom.plan.feeds.feed import Feed
from kernloom.plan.feeds.gathered_tile import GatheredTile
from kernloom.plan.matmul import match as matmul
from kernloom.plan.matmul.match import GROUP_SIZES, Matmul
from kernloom.plan.matmul.option import MatmulOption
from kernloom.plan.matmul.pairing import widened
from kernloom.plan.matmul.slices import in_slices
from kernloom.plan.matmul.tiling import KEYS, natural_depth, on_warps, plan_tiling
from kernloom.plan.model import Misfit, Target
from kernloom.plan.option import Option
from kernloom.spec.model import Schedule, Text

# Rows and columns, chosen by timing random sizes. Columns are shared among sums that lie side by side.
_GENERAL = ((128, 256), (128, 192), (128, 128), (128, 64), (64, 64))
# A plain product gets more shapes, to fill its last wave; any other would take too long to compile.
_FINE = ((128, 224), (128, 160), (128, 80), (192, 192), (64, 96), (64, 32))
_FINE_PROMOTED = ((128, 96),)
_LONGEST_BRIEF_EPILOGUE = 30  # instructions
_COARSE = ((64, 256), (64, 128))
# Swapped, the rows of the product fit a tile's columns closely.
_FINE_SWAPPED = ((64, 32), (128, 96), (128, 144), (128, 176), (128, 208), (192, 160), (256, 160))
_COARSE_SWAPPED = ((64, 16), (64, 32), (128, 32))
# The converted operand gives the rows.
_CONVERTED = ((128, 16), (256, 16), (64, 16), (128, 32), (128, 64), (64, 128), (128, 128), (128, 256))
_LEAST_TINY_PRODUCTS, _MOST_TINY_ELEMENTS = 512, 8192
_MOST_FEW_ROWS, _LEAST_ELEMENTS = 64, 1 << 20
_MOST_GATHERED_ROWS = 128
_MOST_BLOCK_VALUES = 512  # in a stage. A spare warp holds them in registers


def _converted_tilings(problem: Matmul, target: Target) -> Iterator[Option]:
    """Each is as deep as shared memory allows, up to 128 bytes of each line's data."""
    swap, natural = any(total.b.conversion for total in problem.sums), natural_depth(problem)
    conversions = (operand.conversion for total in problem.sums for operand in (total.a, total.b))
    bits = max(each.bits for each in filter(None, conversions))
    promotes = any(total.block or total.a.dtype in FP8 for total in problem.sums)
    widest = 16 if not problem.columns else 128 if promotes else 256
    for rows, columns in (shape for shape in _CONVERTED if shape[1] <= widest and (shape[0] <= 128 or bits < 8)):
        width = columns * len(problem.sums)
        # Whole bytes against few rows wait only for memory, which gives long runs fastest.
        is_streamed = bits == 8 and (rows, width) == (128, 16) and not promotes
        deepest = natural * (8 if is_streamed else 4 if width <= 32 else 2 if width <= 128 else 1)
        fitting = []
        for depth in (natural * 8, natural * 4, natural * 2, natural):
            if depth == natural or (depth <= deepest and (is_streamed or depth * bits <= 1024)):
                with suppress(SpecError):
                    threads = Text(str(128 + 2 * rows), Schedule().at)
                    schedule = Schedule(tile=(rows, columns, depth), swap=swap, defer=False, threads=threads)
                    fitting.append(plan_tiling(problem, schedule, target, may_split=True))
        most_values = max(_MOST_BLOCK_VALUES, 4 * rows)
        yield from ([each for each in fitting if _block_values(each) <= most_values] or fitting[-1:])[:1]


def _block_values(option: MatmulOption) -> int:
    return max(sum(helper.stage_bytes for helper in phase.a.helpers) for phase in option.phases) // 4


def _matrices_in_epilogue(problem: Matmul) -> int:
    """With many, only a second tile's products can hide it."""
    reads = find(Form.READ, *(store.value for store in problem.results))
    return len(problem.results) + sum(read.uses(*problem.rows) and read.uses(*problem.columns) for read in reads)


def _hopper_menu(problem: Matmul) -> Iterator[Schedule]:
    depth, share = natural_depth(problem), 1 << (len(problem.accumulators) - 1).bit_length()
    promotes = any(total.block or total.a.dtype in FP8 for total in problem.sums)
    plain = len(problem.sums) == 1 and not promotes and not problem.group
    any_width = plain and problem.sums[0].b.k_major  # a transposed operand is fast only in multiples of 64
    is_brief = sum(map(instructions, walk(*(store.value for store in problem.results)))) <= _LONGEST_BRIEF_EPILOGUE
    is_brief &= _matrices_in_epilogue(problem) <= 3

    def tiling(rows: int, columns: int, cluster: tuple[int, int] = (1, 1), swap: bool = False) -> Schedule:
        deep = rows + columns <= 128 or columns <= 32
        return Schedule(
            tile=(rows, columns if swap else max(8, columns // share), depth * (2 if deep and not promotes else 1)),
            cluster=tuple(Text(str(count), Schedule().at) for count in cluster),
            defer=False if rows != 128 or swap else None,
            swap=swap,
        )

    yield from (tiling(*shape) for shape in (*_GENERAL, *(_FINE if any_width and is_brief else _COARSE)))
    if promotes and share == 1 and not problem.group:
        yield from (tiling(*shape) for shape in _FINE_PROMOTED)
    yield tiling(128, 256, cluster=(1, 2) if problem.group else (2, 1))
    if any_width and is_brief:
        yield tiling(256, 176, cluster=(1, 2))
    gathers = any(total.a.gather or total.b.gather for total in problem.sums)
    is_tight = gathers or any(store.scatters for store in problem.stores)  # of registers
    if any_width:
        yield Schedule(tile=(128, 128 if is_tight else 192, depth), pingpong=True)
    if not (promotes or problem.group) and _matrices_in_epilogue(problem) > 2:
        yield replace(
            tiling(128, 128 if is_tight and not problem.folds else 192, cluster=(2, 1)), pingpong=True, defer=None
        )
    if not problem.group and problem.sums[0].a.k_major:
        swapped = _FINE_SWAPPED if plain and is_brief and not problem.batch else _COARSE_SWAPPED
        yield from (tiling(*shape, swap=True) for shape in swapped)


def _portable_menu(problem: Matmul) -> Iterator[Schedule]:
    depth = natural_depth(problem)
    for rows, columns in ((128, 128), (64, 64), (16, 64)):
        yield Schedule(tile=(rows, max(16, columns >> (len(problem.accumulators) - 1).bit_length()), depth))


def _tilings_for_each_group_size(problem: Matmul, target: Target) -> Iterator[Option]:
    """Registers are picked by constants, so each size is a kernel of its own, and has few tiles."""
    share, depth = 1 << (len(problem.sums) - 1).bit_length(), natural_depth(problem)
    for size in GROUP_SIZES:
        sized = problem.with_reduced_size(size)
        for columns, pingpong in ((256, False), (128, True)):
            with suppress(SpecError):
                schedule = Schedule(tile=(128, columns // share, depth), defer=False, pingpong=pingpong)
                option = plan_tiling(sized, schedule, target)
                yield replace(option, name=f"{option.name}_by{size}")


def _tilings(problem: Matmul, target: Target) -> Iterator[Option]:
    if problem.reduced_size and problem.reduced_size.op is not Form.CONST:
        yield from _tilings_for_each_group_size(problem, target)
        return
    if problem.is_converted:
        yield from _converted_tilings(problem, target)
        return
    for candidate in (_hopper_menu if target.arch.hopper else _portable_menu)(problem):
        with suppress(SpecError):  # a wide epilogue leaves no room for the larger tiles
            option = plan_tiling(problem, candidate, target, may_split=True)
            # A wide swapped tile would read a residual element by element, and across its rows.
            reads_across = option.swap and option.tile[1] > 96 and option.epilogue.stray_reads
            if not reads_across and not any(map(_is_gathered_badly, option.feeds)):
                yield option


def _is_gathered_badly(feed: Feed) -> bool:
    """Each block of a cluster would fetch it all the same, and a spare warp has registers for only so many rows."""
    return isinstance(feed, GatheredTile) and (feed.request.sharers > 1 or feed.request.lines > _MOST_GATHERED_ROWS)


def _for_tiny_products(problem: Matmul, target: Target) -> list[Option]:
    """A persistent block waits for each in turn, where many small blocks hide each other's waits."""
    rows, columns, batches = map(target.facts.count, (problem.rows, problem.columns, problem.batch))
    operands = make.apply(Op.MULTIPLY, make.apply(Op.ADD, rows, columns), problem.usual_depth)
    elements = make.apply(Op.ADD, operands, make.apply(Op.MULTIPLY, rows, columns))
    are_many = make.apply(Op.AT_MOST, _LEAST_TINY_PRODUCTS, batches)
    when = target.facts.simplify(make.conjunction([are_many, make.apply(Op.AT_MOST, elements, _MOST_TINY_ELEMENTS)]))
    with suppress(SpecError):
        if when is not make.FALSE:
            schedule = replace(on_warps((32, 32, natural_depth(problem) // 2), warps=2), stages=2)
            return [replace(plan_tiling(problem, schedule, target), when=when, rank=-1)]
    return []


@dataclass(frozen=True)
class MatmulProblem:
    family = "matmul"
    keys = KEYS
    matmul: Matmul
    long: Matmul | None  # for integer sums with more terms than `matmul` takes

    @property
    def stores(self) -> tuple[Statement, ...]:
        return self.matmul.stores

    def races(self, store: Statement, name: str) -> bool:
        return self.matmul.races(store, name)

    def options(self, schedule: Schedule | None, target: Target) -> list[Option]:
        if schedule:
            return [plan_tiling(self.matmul, schedule, target)]
        if self.matmul.is_converted or self.matmul.reduced_size:
            return list(_tilings(self.matmul, target))
        options = {option.name: option for option in _tilings(self.matmul, target)}
        if target.only_fallback:
            return [next(iter(options.values())), *self._for_long_sums(target)]
        awkward = [*_for_tiny_products(self.matmul, target), *in_slices(self.matmul, target)]
        return [*options.values(), *awkward, *self._for_long_sums(target)]

    def fills_large_tiles(self, target: Target) -> Expr:
        """Whether it has enough of them, where the size of its groups leaves it no others."""
        size, sides = self.matmul.reduced_size, (*self.matmul.batch, *self.matmul.rows, *self.matmul.columns)
        if size is None or size.op is Form.CONST:
            return make.TRUE
        has_rows = make.apply(Op.LESS, _MOST_FEW_ROWS, target.facts.count(self.matmul.rows))
        return make.conjunction([has_rows, make.apply(Op.AT_MOST, _LEAST_ELEMENTS, target.facts.count(sides))])

    def group_needs(self, target: Target) -> Expr:
        """The sizes of the groups that its epilogue reduces, of which some tile holds each."""
        tilings = (each for each in _tilings(self.matmul, target) if isinstance(each, MatmulOption))
        return make.combine(Op.OR, dict.fromkeys(each.problem.assumes for each in tilings), make.FALSE)

    def _for_long_sums(self, target: Target) -> list[Option]:
        if self.long is None:
            return []
        side = 128 if target.arch.hopper else 64
        tile = (side, max(16, side >> (len(self.long.sums) - 1).bit_length()), natural_depth(self.long))
        option = plan_tiling(self.long, Schedule(tile=tile), target, may_split=True)
        return [replace(option, when=make.apply(Op.NOT, self.matmul.needs))]


def match(stores: list[Statement], target: Target) -> MatmulProblem:
    # An author's tile is of the rows and columns as they stand.
    problem = widened(matmul.match(stores, target), may_turn=not target.has_schedules)
    is_reduced = problem.folds or problem.reduced_size
    if (problem.is_converted or is_reduced) and not next(_tilings(problem, target), None):
        raise Misfit("no tile suits both its operands and its epilogue")
    if is_reduced and problem.needs is not make.TRUE:
        raise Misfit("a sum that may outgrow its accumulator is reduced by another launch")
    return MatmulProblem(problem, None if problem.needs is make.TRUE else matmul.match(stores, target, widen=True))
