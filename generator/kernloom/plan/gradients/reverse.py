"""Takes statements from the last to the first, and gives each tensor that they read its share of their gradient."""

from collections.abc import Sequence
from dataclasses import replace

from kernloom.language import make
from kernloom.language.algebra import polynomial
from kernloom.language.kinds import Along, Form, Op, Sweep
from kernloom.language.loops import Span
from kernloom.language.tree import Expr, Statement, Tensor, node, rewrite, substitute, walk
from kernloom.plan.gradients.attention import PlainAttention, read_of
from kernloom.plan.gradients.reductions import step_of_scan, through_reduction
from kernloom.plan.gradients.slopes import has_slope, slope
from kernloom.plan.gradients.tape import NoGradient, Tape
from kernloom.plan.gradients.transpose import Share, or_zero, summed, transposed
from kernloom.spec.model import Role
from kernloom.spec.training import gradient_name


def _joined(first: Share, second: Share) -> Share:
    if first.guard is second.guard:
        return replace(first, value=make.apply(Op.ADD, first.value, second.value))
    value = make.apply(Op.ADD, *(or_zero(share.guard, share.value) for share in (first, second)))
    is_always = make.TRUE in (first.guard, second.guard)
    return replace(first, value=value, guard=make.TRUE if is_always else make.apply(Op.OR, first.guard, second.guard))


def _passes_to(expr: Expr) -> list[int]:
    """The operands that a gradient can reach."""
    if not expr.dtype.is_float:
        return []
    if isinstance(expr.op, Op):
        return [position for position in range(len(expr.args)) if has_slope(expr, position)]
    return [1, 2] if expr.op is Form.SELECT else [0] if expr.op is Form.CAST or expr.bound else []


class Reverse:
    def __init__(
        self, tape: Tape, active: set[Tensor], within_a_step: bool = False, attentions: Sequence[PlainAttention] = ()
    ) -> None:
        """`active` holds the tensors that depend on what is differentiated. Within a step, nothing can be stored."""
        self.tape, self.active, self.within_a_step = tape, active, within_a_step
        self.attentions = {each.weights.target: each for each in attentions}
        self.on_chip = {tensor for each in attentions for tensor in each.on_chip}
        self.axes: dict[Tensor, tuple[Expr, ...]] = {}
        self.terms: dict[Tensor, list[Expr]] = {}  # of a tensor's gradient, at its axes
        self.accumulators: dict[Tensor, Tensor] = {}
        self.partly_read: set[Tensor] = set()  # whose gradient may be zero because an element was not used

    def activate(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            if statement.target.dtype.is_float and statement.value in self._active_in(statement.value):
                self.active.add(statement.target)

    def _active_in(self, root: Expr) -> set[Expr]:
        found: set[Expr] = set()
        for expr in walk(root):
            is_source = expr.op is Form.READ and expr.tensor in self.active
            if is_source or any(expr.args[position] in found for position in _passes_to(expr)):
                found.add(expr)
        return found

    def axes_of(self, tensor: Tensor, model: Sequence[Expr] = ()) -> tuple[Expr, ...]:
        """They are named after the subscripts of the first read that is met."""
        if tensor not in self.axes:
            names = [at.name if at.op is Form.INDEX else "i" for at in model] or ["i"] * tensor.rank
            self.axes[tensor] = tuple(map(self.tape.index, names, tensor.shape))
        return self.axes[tensor]

    def gradient(self, tensor: Tensor) -> Expr:
        """At its axes."""
        first, *rest = self.terms.get(tensor) or [make.const(0, tensor.dtype.computed)]
        return make.combine(Op.ADD, rest, first)

    def back(self, statement: Statement) -> None:
        target, value, tape = statement.target, statement.value, self.tape
        if target in self.attentions and target in self.active:
            self._take_off_delta(self.attentions[target])
        if target not in self.active or target not in self.terms:
            return
        tape.source = statement
        seed = self._seed_of(statement)
        if value.op is Form.SCAN and value.along.function is Sweep.CUMSUM:
            mirrored = replace(value.along, reverse=not value.along.reverse)
            later = tape.kept(
                node(Form.SCAN, seed.dtype, seed, *value.args[1:], value=mirrored), gradient_name(target.name)
            )
            self._from_statement(statement, value.body, later, is_partly_read=True)
        elif value.op is Form.SCAN:
            self._through_steps(statement, seed, step_of_scan(value, statement))
        elif value.op is Form.RECURRENCE:
            self._through_steps(statement, seed, _reading_stored_state(statement))
        else:
            self._from_statement(statement, value, seed, target in self.partly_read - self.on_chip)

    def _take_off_delta(self, attention: PlainAttention) -> None:
        """It stands for all that would pass through the softmax's total, and through the logsumexp."""
        tape, weighted, logsumexp, weights = self.tape, attention.weighted, attention.logsumexp, attention.weights
        tape.source, delta = weights, None
        if weighted.target in self.terms:
            name = f"{gradient_name(weighted.target.name)}_{attention.dtype}"
            rounded = tape.kept(make.cast(self._seed_of(weighted), attention.dtype), name, weighted.indices)
            delta = summed(make.apply(Op.MULTIPLY, rounded, read_of(weighted)), [Span(attention.channel)])
        if logsumexp.target in self.terms:
            own = self._seed_of(logsumexp)
            delta = make.apply(Op.SUBTRACT, delta, own) if delta else make.apply(Op.NEGATE, own)
            del self.terms[logsumexp.target]
        if delta:
            kept = tape.kept(delta, f"{weighted.target.name}_delta", logsumexp.indices)
            axes = self.axes_of(weights.target, weights.indices)
            at_axes = substitute(kept, {index.name: axis for index, axis in zip(weights.indices, axes, strict=True)})
            self.terms.setdefault(weights.target, []).append(make.apply(Op.NEGATE, at_axes))

    def _seed_of(self, statement: Statement) -> Expr:
        """The gradient of its target, at its subscripts."""
        target, axes = statement.target, self.axes[statement.target]
        whole = self.tape.kept(self.gradient(target), gradient_name(target.name), axes)
        seed = substitute(whole, {axis.name: at for axis, at in zip(axes, statement.subscripts, strict=True)})
        return make.cast(seed, statement.value.dtype)

    def _from_statement(self, statement: Statement, root: Expr, seed: Expr, is_partly_read: bool) -> None:
        """An element that nothing used passes nothing on, though its own slope may be infinite."""
        guard = make.apply(Op.UNEQUAL, seed, 0) if is_partly_read and not self.within_a_step else make.TRUE
        results = {}
        if root.op is Op.RELU and statement.target.role is Role.INPUT and statement.target.dtype.bits >= 16:
            results[root] = make.cast(make.read(statement.target, statement.subscripts), root.dtype)  # its sign is all
        indices = statement.indices
        if self.within_a_step:  # its sums end up inside one expression, which uses the statement's own indices
            indices = tuple(self.tape.index(index.name, index.extent) for index in indices)
            renamed = {old.name: new for old, new in zip(statement.indices, indices, strict=True)}
            root, seed, results = substitute(root, renamed), substitute(seed, renamed), {}
        self._push(root, Share(seed, guard, tuple(map(Span, indices))), results)

    def _push(self, root: Expr, seed: Share, results: dict[Expr, Expr]) -> None:
        """`results` holds values that need not be computed again."""
        active, shares = self._active_in(root), {root: seed}
        for expr in reversed(list(walk(root, skip=lambda e: e.op is Form.READ or bool(e.bound)))):
            if expr not in active or expr not in shares:
                continue
            share = shares[expr]
            if expr.op is Form.READ:
                self._receive(expr, share)
            elif expr.bound:
                self._push(*through_reduction(expr, share, self.tape), {})
            else:
                for position in (each for each in _passes_to(expr) if expr.args[each] in active):
                    operand, passed = expr.args[position], _passed(expr, position, share, results.get(expr, expr))
                    shares[operand] = _joined(shares[operand], passed) if operand in shares else passed

    def _receive(self, read: Expr, share: Share) -> None:
        tensor = read.tensor
        axes = self.axes_of(tensor, read.args)
        lone = {
            at for at, axis in zip(read.args, axes, strict=True) if at.op is Form.INDEX and at.extent is axis.extent
        }
        if share.guard is not make.TRUE or len(lone) < len(axes) or self.tape.source.target in self.partly_read:
            self.partly_read.add(tensor)
        terms = self.terms.setdefault(tensor, [])
        # A fused kernel meets the scores in its own order, so it cannot gather them along a diagonal.
        is_a_score = any(self.tape.source.target == each.score.target for each in self.attentions.values())
        scatters = is_a_score and any(at.free and at not in lone for at in read.args)
        if not scatters and (term := transposed(share, read.args, axes, self.tape, at_any_cost=self.within_a_step)):
            terms.append(term)
            return
        if tensor not in self.accumulators:
            name = self.tape.fresh(f"{gradient_name(tensor.name)}_scattered")
            self.accumulators[tensor] = Tensor(name, read.dtype, tensor.shape, Role.UPDATE)
            terms.append(make.read(self.accumulators[tensor], axes))
        self._scatter(self.accumulators[tensor], read.args, share, sums_first=not scatters)

    def _scatter(self, accumulator: Tensor, subscripts: Sequence[Expr], share: Share, sums_first: bool) -> None:
        """With `sums_first`, what goes to one place is summed before it is added."""
        needed = list(subscripts)
        outer: list[Span] = []
        for span in reversed(share.spans):
            if not sums_first or any(expr.uses(span.counter) for expr in needed):
                outer.insert(0, span)
                needed += [span.count] if span.count else []
        ranged = [span for span in outer if span.count]
        if len(ranged) > 1:
            raise NoGradient("a subscript depends on two ranges from data, one inside the other")
        term = summed(or_zero(share.guard, share.value), [span for span in share.spans if span not in outer])
        indices = [span.counter for span in outer if span not in ranged]
        self.tape.write(accumulator, indices, summed(term, ranged), at=subscripts)

    def _through_steps(self, statement: Statement, seed: Expr, step: Expr) -> None:
        """`step` gives the statement's target from its stored value of the step before.

        The state's gradient is a recurrence the other way. With that known, all steps are differentiated at once.
        """
        tape, state, indices, along = self.tape, statement.target, statement.indices, statement.value.along
        first, known, tape.known = len(tape.statements), tape.known, {}
        root, tape.known = tape.simplified(step), known
        parts = tape.statements[first:]
        name, shape = tape.fresh(f"{gradient_name(state.name)}_carried"), tuple(index.extent for index in indices)
        carried = Tensor(name, seed.dtype, shape, Role.INTERMEDIATE)
        tape.unfinished.add(carried)
        within = Reverse(tape, {state}, within_a_step=True)
        within.through(statement, root, make.read(carried, indices), parts)
        tape.unfinished.remove(carried)
        names = (axis.name for axis in within.axes_of(state))
        later = substitute(within.gradient(state), dict(zip(names, statement.subscripts, strict=True)))
        backwards = Along(Sweep.RECURRENCE, indices.index(statement.value.step), not along.reverse)
        body = make.apply(Op.ADD, seed, _reading_own_state(later, carried, indices, backwards))
        tape.write(carried, indices, node(Form.RECURRENCE, body.dtype, body, *indices, *indices, value=backwards))
        self.active.remove(state)
        self.through(statement, root, make.read(carried, indices), parts)

    def through(self, statement: Statement, root: Expr, seed: Expr, parts: Sequence[Statement]) -> None:
        """From the value of one step, back through the statements that it is made of."""
        self.activate(parts)
        self._from_statement(statement, root, seed, is_partly_read=True)
        for part in reversed(parts):
            self.back(part)
        self.tape.source = statement


def _passed(expr: Expr, position: int, share: Share, result: Expr) -> Share:
    """What an operand gets of the node's share."""
    if expr.op is Form.CAST:
        return replace(share, value=make.cast(share.value, expr.body.dtype))
    if expr.op is Form.SELECT:
        where, factor = expr.args[0] if position == 1 else make.apply(Op.NOT, expr.args[0]), make.const(1, expr.dtype)
    else:
        where, factor = slope(expr, position, result)
    return Share(make.apply(Op.MULTIPLY, share.value, factor), make.conjunction([share.guard, where]), share.spans)


def _reading_stored_state(statement: Statement) -> Expr:
    along, step = statement.value.along, statement.value.step

    def rule(expr: Expr) -> Expr:
        if expr.op is not Form.PREVIOUS:
            return expr
        values = {index.name: at for index, at in zip(statement.indices, expr.args, strict=True)}
        values[step.name] = make.apply(Op.ADD if along.reverse else Op.SUBTRACT, step, 1)
        return make.cast(substitute(make.read(statement.target, statement.subscripts), values), expr.dtype)

    return rewrite(statement.value.body, rule)


def _reading_own_state(step: Expr, state: Tensor, indices: Sequence[Expr], along: Along) -> Expr:
    index = indices[along.axis]

    def rule(expr: Expr) -> Expr:
        if expr.op is not Form.READ or expr.tensor != state:
            return expr
        subscripts = list(expr.args)
        if polynomial(subscripts[along.axis]) != polynomial(index) + (1 if along.reverse else -1):
            raise NoGradient(f"the recurrence uses `{index.name}` alone as another subscript of its state")
        subscripts[along.axis] = index
        return node(Form.PREVIOUS, expr.dtype, *subscripts)

    return rewrite(step, rule)
