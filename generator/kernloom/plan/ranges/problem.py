"""Reductions over ranges from data, with the pointwise work after them."""

from dataclasses import dataclass, replace

from kernloom.language import make
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, Statement, accesses, find, free_indices
from kernloom.plan.costs import USUAL_RANGE, usual_extent
from kernloom.plan.fusion import expressions_of, over_indices, races, with_fast_math
from kernloom.plan.lanes import Lanes, steps_along, vector_width
from kernloom.plan.model import Misfit, Target
from kernloom.plan.option import Option
from kernloom.plan.ranges.option import Ranged, RangesOption
from kernloom.plan.reduce.option import Reduction
from kernloom.plan.sequences import outermost, replaced
from kernloom.plan.structs import WORD
from kernloom.spec.model import Schedule

_THREADS = 256
_MOST_GROUPS = 1024  # as in native/sequences.h
_TERM_REGISTERS = 16


def covered_axis(loop: Expr) -> tuple[Expr, Expr]:
    """The extent of an axis that the loop runs along, and a guess at how many ranges share it out."""
    (counter,) = loop.bound
    for read in find(Form.READ, loop.body):
        for subscript, extent in zip(read.args, read.tensor.shape, strict=True):
            if steps_along(subscript, counter):
                is_packed = bool(find(Form.READ, subscript))  # each starts where data says
                return extent, make.product(usual_extent(index) for index in free_indices(loop.count) if is_packed)
    return USUAL_RANGE, make.ONE


def match(stores: list[Statement], target: Target) -> "RangesProblem":
    indices = stores[0].indices
    renamed = with_fast_math([over_indices(store, indices, target.facts) for store in stores])
    indices = indices or (make.index(target.fresh_name("only"), make.ONE),)
    names = {index.name for index in indices}
    loops: dict[Expr, Ranged] = {}

    def resolved(root: Expr) -> Expr:
        return replaced(root, [Form.LOOP], result_of)

    def result_of(loop: Expr) -> Expr:
        if not loop.free <= names:  # it stays a loop, which each term of the outer one runs
            return loop.with_args(map(resolved, loop.args))
        if loop not in loops:
            term, count, (counter,) = resolved(loop.body), resolved(loop.count), loop.bound
            position = counter if loop.reducer.gives_index else None
            reduction = Reduction(f"{loop.reducer}{len(loops)}", loop.reducer, term, position)
            loops[loop] = Ranged(reduction, counter, count)
        return make.variable(loops[loop].reduction.name, loop.dtype, *indices)

    if spread := next((store for store in renamed if store.spreads), None):
        if len(renamed) > 1:
            raise Misfit("the terms of a range are scattered by a launch of their own")
        loop = spread.value.with_args(map(resolved, spread.value.args))
        result = replace(spread, value=loop.body, subscripts=tuple(map(resolved, spread.subscripts)))
        return RangesProblem(renamed, indices, list(loops.values()), (result,), loop)
    unused = [names - loop.free for loop in outermost([Form.LOOP], *expressions_of(renamed))]
    if not unused or (stores[0].indices and (all(unused) or set().union(*unused) - {indices[-1].name})):
        raise Misfit("it would go through each range many times over")
    results = tuple(store.changed(resolved) for store in renamed)
    return RangesProblem(renamed, indices, list(loops.values()), results)


@dataclass(frozen=True)
class RangesProblem:
    family = "ranges"
    keys = ""
    stores: tuple[Statement, ...]
    indices: tuple[Expr, ...]
    loops: list[Ranged]
    results: tuple[Statement, ...]  # the stores, with a variable for each loop
    spread: Expr | None = None  # a loop, for each of whose terms the store is made

    @property
    def _counts(self) -> list[Expr]:
        return list(dict.fromkeys(loop.count for loop in (*self.loops, self.spread) if loop))

    def races(self, store: Statement, name: str) -> bool:
        return races(store, name, self.stores)

    def options(self, schedule: Schedule | None, target: Target) -> list[Option]:
        (schedule or Schedule()).allow_only(self.keys, "a range from data")
        last = self.indices[-1]
        roots = [*(loop.reduction.term for loop in self.loops), *expressions_of(self.results)]
        shares_ranges = not any(count.uses(last) for count in self._counts)
        width = vector_width(roots, self.results, last, Schedule()) if shares_ranges else 1
        options = [self._option(each, shares_ranges, target) for each in dict.fromkeys((width, 1))]
        return [option for option in options if option.needs is not make.FALSE]

    def _option(self, width: int, shares_ranges: bool, target: Target) -> RangesOption:
        last = self.indices[-1]
        lanes = Lanes(last, width, target.facts)
        loops = [
            replace(loop, reduction=replace(loop.reduction, term=lanes.spread(loop.reduction.term)))
            for loop in self.loops
        ]
        writes = [lanes.write(store) for store in self.results]
        if not target.facts.is_multiple(last.extent, width):
            lanes.needs.append(make.divides(width, last.extent))
        covered, ranges = covered_axis(outermost([Form.LOOP], *expressions_of(self.stores))[0])
        terms = [loop.reduction.term for loop in loops]
        table = next((v.tensor for v in find(Form.VECTOR, *terms) if accesses(*v.args[:-1])), None)
        words = width * max((loop.reduction.state_bytes for loop in loops), default=4) // 4
        is_light = not find(Form.LOOP, *terms) and len(accesses(*terms)) <= 6 and len(loops) <= 1
        option = RangesOption(
            family="ranges",
            template="ranges/teams",
            name=f"ranges_x{width}",
            needs=make.conjunction(lanes.needs),
            vectors=lanes.vectors,
            stores=self.stores,
            threads=_THREADS,
            indices=self.indices,
            width=width,
            unroll=max(1, min(8, _TERM_REGISTERS // words)) if is_light else 2,
            least_blocks=1024 // _THREADS if is_light else 1,
            table_rows=make.product(table.shape[:-1]) if table else make.ZERO,
            loops=loops,
            early_counts=[count for count in self._counts if not find(Form.VARIABLE, count)],
            neighbours=make.ceil_divide(last.extent, width) if shares_ranges else make.ONE,
            covered=covered,
            usual_count=make.apply(Op.FLOOR_DIVIDE, covered, ranges),
            writes=writes,
            spread=self.spread,
        )
        option.shared.add("slots", WORD, _THREADS, max((loop.reduction.state_bytes for loop in loops), default=4) // 4)
        option.shared.add("board", WORD, 2 + _MOST_GROUPS)
        return option
