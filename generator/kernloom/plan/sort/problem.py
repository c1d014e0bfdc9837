"""One sort, with its computed keys and the pointwise work on its order."""

from dataclasses import dataclass

from kernloom.hardware.dtypes import BOOL, I64
from kernloom.language import make
from kernloom.language.kinds import SEQUENCES, Op
from kernloom.language.tree import Expr, Statement, replace_nodes, substitute
from kernloom.plan.fusion import expressions_of, tensors_read
from kernloom.plan.lanes import Lanes
from kernloom.plan.model import Misfit, Target
from kernloom.plan.option import Option
from kernloom.plan.sequences import Course, body_at, on_one_course, outermost, require_whole
from kernloom.plan.sort.option import HELD, MOST_KEPT_BYTES, Method, SortOption, item_bytes
from kernloom.plan.structs import BYTE, WORD
from kernloom.spec.model import Schedule

_ITEM_BYTES = {Method.BITONIC: 64 << 10, Method.SELECTION: 96 << 10, Method.RADIX: 32 << 10}
_THREADS = {Method.SELECTION: 512, Method.RADIX: 256}
_SELECTION_BINS = 256  # as in native/sequences.h
_SHORT_ROW = 1024  # is sorted whole
_LONGEST_ROW = (1 << 31) - 1  # an item holds its index in 32 bits


def match(stores: list[Statement], target: Target) -> "SortProblem":
    course, renamed = on_one_course(stores, target.facts)
    require_whole(renamed, course)
    sort, *others = map(course.in_passing, outermost(SEQUENCES, *expressions_of(renamed)))
    if others or outermost(SEQUENCES, sort.body):
        raise Misfit("a launch runs one sort")
    indices = [sort.step if index is course.step else index for index in course.indices]
    return SortProblem(renamed, course, sort, body_at(sort, indices))


@dataclass(frozen=True)
class SortProblem:
    family = "sort"
    keys = ""
    stores: tuple[Statement, ...]
    course: Course
    sort: Expr
    key: Expr

    def races(self, store: Statement, name: str) -> bool:
        return any(tensor.name == name for tensor in tensors_read(self.stores))

    def _resolved(self, root: Expr) -> Expr:
        """An item holds its key, which is so not read again. Only a zero's sign and a NaN's bits are lost."""
        key, rank = self.key, self.course.step
        order = make.variable("order", I64, rank)
        again, held = substitute(key, {self.sort.step.name: order}), make.variable("key", key.dtype, rank)
        if key.dtype.is_float:
            held = make.select(make.variable("is_whole", BOOL, rank), held, again)
        return replace_nodes(replace_nodes(root, {self.sort: order}), {again: held} if again.uses(rank) else {})

    def _capacity(self, method: Method) -> int:
        """The items in a block."""
        return _ITEM_BYTES[method] // item_bytes(self.key)

    def options(self, schedule: Schedule | None, target: Target) -> list[Option]:
        (schedule or Schedule()).allow_only(self.keys, "a sort")
        length, kept = self.sort.step.extent, self.course.step.extent
        fits = make.apply(Op.AT_MOST, length, self._capacity(Method.BITONIC))
        few = make.apply(Op.AT_MOST, kept, MOST_KEPT_BYTES // item_bytes(self.key))
        selects = not target.facts.equal(length, kept)
        pays = make.conjunction(
            [make.apply(Op.LESS, _SHORT_ROW, length), make.apply(Op.AT_MOST, kept, make.ceil_divide(length, 4))]
        )
        options = []
        if selects and pays is not make.FALSE:
            options.append(self._option(Method.SELECTION, few, pays, target))
        options.append(self._option(Method.BITONIC, fits, make.TRUE, target))
        if fits is not make.TRUE:
            options.append(self._option(Method.RADIX, make.TRUE, make.TRUE, target))
        return [option for option in options if option.needs is not make.FALSE]

    def _option(self, method: Method, needs: Expr, when: Expr, target: Target) -> SortOption:
        rank, each = self.course.step, item_bytes(self.key)
        if method is not Method.BITONIC:
            needs = make.conjunction([needs, make.apply(Op.AT_MOST, self.sort.step.extent, _LONGEST_ROW)])
        option = SortOption(
            family="sort",
            template="sort/rows",
            name=f"sort_{method}",
            needs=needs,
            when=when,
            stores=self.stores,
            threads=_THREADS.get(method, self._capacity(method) // HELD),
            method=method,
            rows=self.course.rows,
            source=self.sort.step,
            position=rank,
            key=self.key,
            descending=self.course.reverse,
            writes=[Lanes(rank, 1, target.facts).write(store.changed(self._resolved)) for store in self.stores],
        )
        if method is Method.RADIX:
            option.shared.add("counts", WORD, option.threads // 32 + 2, 256)
            option.shared.add("items", BYTE, _ITEM_BYTES[method])
        elif method is Method.SELECTION:
            option.shared.add("counts", WORD, 4 + _SELECTION_BINS)
            option.shared.add("items", BYTE, _ITEM_BYTES[method])
        else:
            option.shared.add("counts", WORD, 1)
            option.shared.add("items", BYTE, HELD, option.threads + 2, each)  # a launch takes what its threads need
        return option
