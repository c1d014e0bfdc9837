"""Lists what one step does, for a recurrence whose state a team holds along one axis."""

from dataclasses import replace

from kernloom.language import make
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, Statement, find, replace_nodes, substitute, walk
from kernloom.plan.fusion import body_over
from kernloom.plan.model import Misfit
from kernloom.plan.recurrence.option import Update
from kernloom.plan.reduce.option import Reduction
from kernloom.plan.sequences import Course, body_at, replaced

_RESOLVED = (Form.RECURRENCE, Form.REDUCE, Form.LOOP, Form.PREVIOUS)


class Resolver:
    """Puts a variable in place of each recurrence and reduction, and lists them as a step must take them."""

    def __init__(self, course: Course, inner: Expr) -> None:
        self.course, self.inner = course, inner
        self._stages: dict[object, Reduction | Update] = {}
        self._states: dict[Expr, Expr] = {}

    def store(self, store: Statement) -> Statement:
        is_final = self.course.is_final(store)
        if is_final and find(Form.REDUCE, *store.expressions):
            raise Misfit("it reduces the last state, or reduces along the steps")
        return store.changed(lambda root: self._resolved(root, None, is_final))

    def stages(self) -> list[Reduction | Update]:
        stages = list(self._stages.values())
        for state in self._states.values():
            stages = self._with_start(stages, state)
        return stages

    def _previous(self, state: Expr) -> Expr:
        return make.variable(f"{state.name}.previous", state.dtype, self.inner)

    def _with_start(self, stages: list[Reduction | Update], state: Expr) -> list[Reduction | Update]:
        """If the state is only ever read as `previous if t > 0 else start`, it starts so, and no step need ask."""
        previous, terms = self._previous(state), [stage.term for stage in stages]
        choices = [expr for expr in walk(*terms) if previous in expr.args]
        starts = {self._start_in(choice, previous) for choice in choices}
        if len(starts) != 1 or previous in terms or not (start := starts.pop()):
            return stages
        plain = [replace(stage, term=replace_nodes(stage.term, dict.fromkeys(choices, previous))) for stage in stages]
        return [replace(s, start=start) if isinstance(s, Update) and s.name == state.name else s for s in plain]

    def _start_in(self, choice: Expr, previous: Expr) -> Expr | None:
        if choice.op is not Form.SELECT or choice.args[0] is previous:
            return None
        test, then, otherwise = choice.args
        is_first, start = (make.apply(Op.NOT, test), otherwise) if then is previous else (test, then)
        course = self.course
        first = {course.step.name: make.apply(Op.SUBTRACT, course.step.extent, 1) if course.reverse else make.ZERO}
        holds_at_first = course.facts.simplify(substitute(is_first, first)) is make.TRUE
        if find(Form.VARIABLE, start) or not holds_at_first or not course.is_first_step(is_first):
            return None
        return substitute(start, first)

    def _resolved(self, root: Expr, previous: Expr | None, is_final: bool = False) -> Expr:
        """`previous` is what the step that is being resolved reads as its state."""

        def variable_for(expr: Expr) -> Expr:
            if expr.op is Form.RECURRENCE:
                return self._state(self.course.in_passing(expr, is_final))
            if expr.op is not Form.PREVIOUS:
                return self._reduction(expr, previous)
            if not previous or expr.args != self.course.indices:
                raise Misfit("its step reads other elements of the state than a reduction's")
            return previous

        return replaced(root, _RESOLVED, variable_for)

    def _state(self, sequence: Expr) -> Expr:
        if sequence not in self._states:
            state = self._states[sequence] = make.variable(f"state{len(self._states)}", sequence.dtype, self.inner)
            step = self._resolved(body_at(sequence, self.course.indices), self._previous(state))
            self._stages[sequence] = Update(state.name, step)
        return self._states[sequence]

    def _reduction(self, expr: Expr, previous: Expr | None) -> Expr:
        inner, others = self.inner, {index.name for index in self.course.indices} - {self.inner.name}
        counts = [expr.count] if expr.op is Form.LOOP else [index.extent for index in expr.bound]
        if counts != [inner.extent] or not expr.free <= others:
            raise Misfit("a reduction runs along another axis than the state's")
        key = (expr, previous if expr.op is Form.LOOP else None)
        if key not in self._stages:
            term = self._resolved(body_over(expr, [inner]), previous)
            position = inner if expr.reducer.gives_index else None
            self._stages[key] = Reduction(f"{expr.reducer}{len(self._stages)}", expr.reducer, term, position)
        return make.variable(self._stages[key].name, expr.dtype)
