"""Scans and affine recurrences along one index, with the pointwise work before and after them."""

from dataclasses import dataclass, replace

from kernloom.hardware.dtypes import BOOL
from kernloom.language import make
from kernloom.language.kinds import RUNNING, SEQUENCES, Form, Reducer
from kernloom.language.tree import Expr, Statement, find
from kernloom.plan.fusion import expressions_of, races
from kernloom.plan.lanes import Lanes, steps_along, vector_width
from kernloom.plan.model import Misfit, Target
from kernloom.plan.option import Option
from kernloom.plan.scan.affine import affine_in
from kernloom.plan.scan.option import Running, ScanOption
from kernloom.plan.sequences import Course, body_at, on_one_course, previous_reads, replaced, require_whole
from kernloom.plan.structs import WORD
from kernloom.spec.model import Schedule

_THREADS = 256
_WIDEST_DOWN = 4  # each lane of a vector has a state, which all members of a team exchange
_TERM_REGISTERS, _TERM_REGISTERS_DOWN = 32, 64  # the second spreads the cost of that exchange
_MOST_SCANS = 4


def _running(name: str, sequence: Expr, body: Expr, course: Course) -> Running:
    if sequence.op is Form.SCAN:
        kind = RUNNING[sequence.along.function]
        if body.dtype is BOOL:
            kind = Reducer.ANY if kind is Reducer.MAX else Reducer.ALL
        state = "Softmax" if kind is Reducer.LOGSUMEXP else kind.title()
        return Running(name, state, (body,), sequence.along.exclusive)
    states = previous_reads(body) or [make.variable("none", body.dtype)]
    is_own = all(state.op is not Form.PREVIOUS or state.args == course.indices for state in states)
    if not is_own or body.dtype is BOOL or not (step := affine_in(states[0], body)):
        raise Misfit("its step is not affine in the same element of the state")
    if step.restarts is make.FALSE or course.is_first_step(step.restarts):  # where the state is zero anyway
        return Running(name, "Affine", (step.scale, step.offset), False)
    return Running(name, "Restarting", (step.scale, step.offset, step.restarts), False)


def match(stores: list[Statement], target: Target) -> "ScanProblem":
    course, renamed = on_one_course(stores, target.facts)
    require_whole(renamed, course)
    scans: dict[Expr, Running] = {}

    def result_of(read: Expr, is_final: bool = False) -> Expr:
        sequence = course.in_passing(read, is_final)
        if sequence not in scans:
            body = replaced(body_at(sequence, course.indices), SEQUENCES, result_of)
            scans[sequence] = _running(f"scan{len(scans)}", sequence, body, course)
        return make.variable(scans[sequence].name, sequence.dtype, *(course.rows if is_final else course.indices))

    def resolved(store: Statement) -> Statement:
        return store.changed(lambda root: replaced(root, SEQUENCES, lambda e: result_of(e, course.is_final(store))))

    results = tuple(map(resolved, renamed))
    if len(scans) > _MOST_SCANS:
        raise Misfit(f"one launch takes up to {_MOST_SCANS} scans")
    return ScanProblem(renamed, course, list(scans.values()), results)


@dataclass(frozen=True)
class ScanProblem:
    family = "scan"
    keys = ""
    stores: tuple[Statement, ...]
    course: Course
    scans: list[Running]
    results: tuple[Statement, ...]  # the stores, with a variable for each scan

    def races(self, store: Statement, name: str) -> bool:
        if self.course.is_final(store):  # every step of the row may read its element
            return any(read.tensor.name == name for read in find(Form.READ, *expressions_of(self.stores)))
        return races(store, name, self.stores)

    @property
    def _roots(self) -> list[Expr]:
        return [*(field for scan in self.scans for field in scan.term), *expressions_of(self.results)]

    def _contiguous_index(self) -> Expr:
        """The one along which most of the bytes lie side by side."""
        course = self.course
        touched = [(read.tensor, read.args) for read in find(Form.READ, *self._roots)]
        touched += [(store.target, store.subscripts) for store in self.results]
        moving = [(tensor, at) for tensor, at in touched if any(subscript.uses(course.step) for subscript in at)]

        def bits_along(index: Expr) -> tuple[int, int]:
            along = [tensor for tensor, at in moving if steps_along(at[-1], index)]
            return max((tensor.rank for tensor in along), default=0), sum(tensor.dtype.bits for tensor in along)

        return max((course.step, *course.rows), key=bits_along)

    def options(self, schedule: Schedule | None, target: Target) -> list[Option]:
        (schedule or Schedule()).allow_only(self.keys, "a scan")
        index = self._contiguous_index()
        width = vector_width(self._roots, self.results, index, Schedule())
        if index is not self.course.step:
            width = min(width, _WIDEST_DOWN)
        options = [self._option(index, each, target) for each in dict.fromkeys((width, 1))]
        if (first := options[0]).down_columns and first.width > 1:  # one kernel for both would spill
            options[:1] = [
                replace(first, name=f"{first.name}_chained", chaining="always"),
                replace(first, chaining="never", least_blocks=1),
            ]
        return [option for option in options if option.needs is not make.FALSE]

    def _option(self, index: Expr, width: int, target: Target) -> ScanOption:
        course, down = self.course, index is not self.course.step
        lanes = Lanes(index, width, target.facts)
        scans = [replace(scan, term=tuple(map(lanes.spread, scan.term))) for scan in self.scans]
        writes = [lanes.write(store) for store in self.results if not course.is_final(store)]
        final_lanes = lanes if down else Lanes(index, 1, target.facts)
        final_writes = [final_lanes.write(store) for store in self.results if course.is_final(store)]
        if not target.facts.is_multiple(index.extent, width):
            lanes.needs.append(make.divides(width, index.extent))
        room = (_TERM_REGISTERS_DOWN if down else _TERM_REGISTERS) // (width * sum(scan.term_words for scan in scans))
        unroll = max(1, min(room, 8))
        option = ScanOption(
            family="scan",
            template="scan/tiles",
            name=f"scan_{'columns' if down else 'rows'}_{unroll}x{width}",
            needs=make.conjunction(lanes.needs),
            vectors=lanes.vectors,
            stores=self.stores,
            threads=_THREADS,
            rows=tuple(sorted(course.rows, key=lambda row: row is index)),
            step=course.step,
            reverse=course.reverse,
            down_columns=down,
            width=width,
            unroll=unroll,
            least_blocks=2 if down else 3,
            scans=scans,
            writes=writes,
            final_writes=final_writes,
        )
        words = option.lanes * max(scan.state_words for scan in scans)
        option.shared.add("slots", WORD, 2, max(2, words), _THREADS if down else _THREADS // 32)
        return option
