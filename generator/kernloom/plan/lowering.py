"""Rewrites statements so that each is pointwise, or one reduction or sequence, and each write makes a new tensor."""

import itertools
from collections import Counter
from dataclasses import replace

from kernloom.hardware.dtypes import E8M0, I64, TF32
from kernloom.language import make
from kernloom.language.facts import Facts
from kernloom.language.kinds import RUNNING, SEQUENCES, Form, Op, Reducer, Sweep
from kernloom.language.program import Program
from kernloom.language.promotion import common_type, convert
from kernloom.language.tree import (
    Expr,
    Statement,
    Tensor,
    accesses,
    free_indices,
    node,
    rewrite,
    substitute,
    with_tensors,
)
from kernloom.plan.convolution.spelling import as_convolution, with_joined_sums, without_single_taps
from kernloom.plan.graph import canonical_order, reads_of
from kernloom.plan.inlining import Inlining, is_a_few_taps
from kernloom.plan.limits import along_its_axis
from kernloom.plan.loops import Loops, is_tied, terms_before
from kernloom.plan.model import Target
from kernloom.plan.narrowing import with_narrow_sums
from kernloom.plan.products import quiet_product_of
from kernloom.plan.sort.selection import with_selections
from kernloom.spec.model import Role

JOINS = {
    Reducer.SUM: Op.ADD,
    Reducer.PROD: Op.MULTIPLY,
    Reducer.MAX: Op.MAX,
    Reducer.MIN: Op.MIN,
    Reducer.ANY: Op.OR,
    Reducer.ALL: Op.AND,
}


def inlined(definition: Statement, subscripts: tuple[Expr, ...], facts: Facts) -> Expr:
    """What reading the statement's target gives, which is zero outside it."""
    pairs = zip(definition.subscripts, subscripts, strict=True)
    moved = {index.name: at for index, at in pairs if index.op is Form.INDEX and at is not index}
    stored = make.cast(substitute(definition.value, moved), definition.target.dtype)
    return make.zero_outside(stored, facts.unproved_bounds(subscripts, definition.target.shape))


def scratch_statement(name: str, indices: tuple[Expr, ...], value: Expr, source: Statement) -> Statement:
    target = Tensor(name, make.stored_type(value), tuple(index.extent for index in indices), Role.INTERMEDIATE)
    if target.dtype.is_packed or target.dtype in (TF32, E8M0):  # outside a tensor, e8m0 would not read as zero
        target = replace(target, dtype=value.dtype)
    return Statement(target, indices, indices, value, text=source.text, source=source.source)


def log_softmax(score: Expr, top: Expr, total: Expr) -> Expr:
    """The maximum goes first, or a large one would swallow the logarithm. A row of -inf stays as it is."""
    is_masked, zero = make.apply(Op.EQUAL, total, 0), make.const(0, score.dtype)
    shifted = make.apply(Op.SUBTRACT, score, make.select(is_masked, zero, top))
    return make.apply(Op.SUBTRACT, shifted, make.select(is_masked, zero, make.apply(Op.LOG, total)))


def lower(program: Program, target: Target, kind: str | None = None) -> list[Statement]:
    """With a `kind`, for one launch of it, whatever that costs."""
    statements = canonical_order(program.statements, [*program.tensors, *(part.name for part in program.saved)])
    lowering = _Lowering(target, kind, Inlining(statements, [] if kind else target.sizes, bool(program.origin)))
    for statement in statements:
        lowering.add(statement)
    seen = [s.changed(lambda expr: rewrite(expr, _with_one_exponential)) for s in _without_unseen(lowering.statements)]
    return with_narrow_sums(with_selections(seen, target), target.facts)


def _with_one_exponential(expr: Expr) -> Expr:
    """tanh(softplus(x)), as in mish, is n / (n + 2) with n = e^x (e^x + 2). From x = 20 on it rounds to 1."""
    if expr.op is not Op.TANH or expr.args[0].op is not Op.SOFTPLUS:
        return expr
    power = make.apply(Op.EXP, make.apply(Op.MIN, expr.args[0].args[0], 20))
    numerator = make.apply(Op.MULTIPLY, power, make.apply(Op.ADD, power, 2))
    return make.apply(Op.DIVIDE, numerator, make.apply(Op.ADD, numerator, 2))


def _without_idle_indices(statement: Statement) -> Statement:
    """An axis of extent 1 that only the target has would keep the statement from its producer's launch."""
    idle = {i.name: make.ZERO for i in statement.indices if i.extent is make.ONE and not statement.value.uses(i)}
    if not idle or statement.scatters:
        return statement
    indices = tuple(index for index in statement.indices if index.name not in idle)
    return replace(statement, indices=indices, subscripts=tuple(substitute(at, idle) for at in statement.subscripts))


def _without_unseen(statements: list[Statement]) -> list[Statement]:
    """Drops what nothing reads, which includes a version of an update that the next write replaces whole."""
    read: set[Tensor] = set()
    replaced: set[str] = set()
    kept = []
    for statement in reversed(statements):
        target = statement.target
        if target in read or not (target.role is Role.INTERMEDIATE or target.name in replaced):
            kept.append(statement)
            read.update(reads_of(statement))
            replaced.discard(target.name)
            if not statement.scatters:
                replaced.add(target.name)
    writes: Counter[str] = Counter()
    renumbered: dict[Tensor, Tensor] = {}
    for target in (statement.target for statement in reversed(kept) if statement.target.role is Role.UPDATE):
        writes[target.name] += 1
        if target.version != writes[target.name]:
            renumbered[target] = replace(target, version=writes[target.name])
    return [
        replace(s.changed(lambda expr: with_tensors(expr, renumbered)), target=renumbered.get(s.target, s.target))
        for s in reversed(kept)
    ]


class _Lowering:
    def __init__(self, target: Target, kind: str | None, inlining: Inlining) -> None:
        self.target, self.inlining = target, inlining
        self.unroll, self.finds_convolutions = kind in (None, "map"), kind is None
        self.statements: list[Statement] = []
        self.versions: dict[str, Tensor] = {}  # what a name stands for now
        self.definitions: dict[Tensor, Statement] = {}  # of the intermediates that are inlined
        self.hoisted: dict[Expr, Statement] = {}
        self.states: set[Tensor] = set()  # the results of recurrences
        self.loops = Loops(target)
        self.source: Statement

    def add(self, source: Statement) -> None:
        self.source = source
        # An extent such as `2 * N // 2` is simplified within the expressions, and so it must be here.
        statement = replace(
            source.changed(self.lowered_within if source.spreads else self.lowered),
            indices=tuple(map(self.lowered, source.indices)),
        )
        statement = _without_idle_indices(statement) if source.target.role is Role.OUTPUT else statement
        value = statement.value
        target = self.versions.get(source.target.name, source.target)
        if target.role is Role.UPDATE:
            if statement.adds:
                statement = self.addition(statement, target)
            target = self.versions[target.name] = replace(target, version=target.version + 1)
        elif target.role is Role.INTERMEDIATE and not self.inlining.must_keep(target, value):
            narrow = scratch_statement(target.name, statement.indices, value, source)
            if not self.inlining.pays_to_keep(target, narrow):
                self.definitions[target] = statement
                return
            target = self.versions[target.name] = narrow.target
        self.statements.append(replace(statement, target=target))

    def addition(self, statement: Statement, before: Tensor) -> Statement:
        old = make.read(before, statement.subscripts)
        both_whole = before.dtype.is_integer and not statement.value.dtype.is_float
        dtype = old.dtype if both_whole else common_type(old, statement.value)
        value = convert(statement.value, dtype)
        if statement.scatters:
            return replace(statement, value=value)
        return replace(statement, value=make.apply(Op.ADD, convert(old, dtype), value), adds=False)

    def lowered(self, expr: Expr) -> Expr:
        joined = with_joined_sums(expr) if self.finds_convolutions else expr
        return self.target.facts.simplify(rewrite(joined, self.rule))

    def lowered_within(self, expr: Expr) -> Expr:
        """The loop of a statement that spreads its terms stays where it is, with its counter."""
        return expr.with_args(map(self.lowered, expr.args)) if expr is self.source.value else self.lowered(expr)

    def rule(self, expr: Expr) -> Expr:
        if expr.touches_tensor:
            if expr.tensor in self.definitions:
                return inlined(self.definitions[expr.tensor], expr.args, self.target.facts)
            return node(expr.op, expr.dtype, *expr.args, value=self.versions.get(expr.tensor.name, expr.tensor))
        if expr.op is Op.POWER and expr.args[1].op is Form.CONST and expr.args[1].value in (1, 2, 3, 4):
            return make.product([expr.args[0]] * int(expr.args[1].value), expr.dtype)
        if expr.op is Form.SOFTMAX:
            top, total = self.softmax_parts(expr.body, expr.args[1:])
            if expr.value is Op.LOG:
                return log_softmax(expr.body, top, total)
            return make.apply(
                Op.MULTIPLY, make.apply(Op.EXP_BELOW, expr.body, top), make.apply(Op.INVERSE_OR_ZERO, total)
            )
        if expr.op in SEQUENCES:
            return self.sequence(self.target.facts.simplify(expr))
        if expr.op is Form.LOOP:
            return self.ranged(expr.reducer, expr.body, expr.bound[0], expr.count)
        if expr.op is not Form.REDUCE:
            return expr
        if expr.reducer is Reducer.LOGSUMEXP:
            return make.apply(Op.LOG_TOTAL, *self.softmax_parts(expr.body, expr.bound))
        if expr.reducer is Reducer.MEAN:
            count = self.target.facts.count(expr.bound)
            return make.apply(
                Op.DIVIDE, self.reduction(Reducer.SUM, expr.body, expr.bound), make.cast(count, expr.dtype)
            )
        return self.reduction(expr.reducer, expr.body, expr.bound)

    def softmax_parts(self, score: Expr, over: tuple[Expr, ...]) -> tuple[Expr, Expr]:
        top = self.hoist(Reducer.MAX, score, over)
        return top, self.hoist(Reducer.SUM, make.apply(Op.EXP_BELOW, score, top), over)

    def ranged(self, kind: Reducer, body: Expr, counter: Expr, count: Expr) -> Expr:
        if kind is Reducer.LOGSUMEXP:
            top = self.ranged(Reducer.MAX, body, counter, count)
            total = self.ranged(Reducer.SUM, make.apply(Op.EXP_BELOW, body, top), counter, count)
            return make.apply(Op.LOG_TOTAL, top, total)
        loop = self.target.facts.simplify(self.loops.over(kind, body, counter, count))
        if is_tied(loop):
            return loop
        return self.stored(self.as_product(loop) or loop, kind)

    def as_product(self, loop: Expr) -> Expr | None:
        """The loop as a sum that the tensor cores take."""
        is_a_sum = loop.op is Form.LOOP and loop.reducer is Reducer.SUM and self.finds_convolutions
        total = along_its_axis(loop, loop.bound[0].name) if is_a_sum else None
        return total if total and quiet_product_of(total, self.target) else None

    def sequence(self, written: Expr) -> Expr:
        """A sort's values are its keys, read in its order. So `sort` and `argsort` of one key share a statement."""
        along = written.along
        if written.op is Form.SCAN and is_tied(written):
            return self.ranged(RUNNING[along.function], *terms_before(written))
        indices = written.bound if written.op is Form.RECURRENCE else self.ordered(written)
        function = Sweep.ARGSORT if written.op is Form.SORT else along.function
        whole = self.loops.binding(written, indices, replace(along, function=function))
        read = self.stored(whole, function)
        if written.op is Form.RECURRENCE:
            self.states.add(read.tensor)
        return substitute(written.body, {written.step.name: read}) if along.function is Sweep.SORT else read

    def reduction(self, kind: Reducer, body: Expr, bound: tuple[Expr, ...]) -> Expr:
        # As it stands, it can run beside the state that it reads.
        if is_tied(body) or any(access.tensor in self.states for access in accesses(body) if access.uses(*bound)):
            return self.hoist(kind, body, bound)
        if kind is Reducer.SUM and self.finds_convolutions and (found := as_convolution(body, bound, self.target)):
            factors, total = found
            return make.product([self.hoist(kind, total.body, total.bound), *factors], total.dtype)
        if kind is Reducer.SUM and self.finds_convolutions:
            body, bound = without_single_taps(body, bound, self.target)
        if not (self.unroll and kind in JOINS and is_a_few_taps(body, bound)):
            return self.hoist(kind, body, bound)
        first, *rest = (
            substitute(body, {index.name: make.const(value) for index, value in zip(bound, values, strict=True)})
            for values in itertools.product(*(range(index.extent.integer) for index in bound))
        )
        return make.combine(JOINS[kind], rest, first)

    def hoist(self, kind: Reducer, body: Expr, bound: tuple[Expr, ...]) -> Expr:
        if is_tied(body):
            for index in reversed(bound):
                body = self.loops.over(kind, body, index, index.extent)
            return body
        value = node(
            Form.REDUCE,
            I64 if kind.gives_index else body.dtype,
            self.target.facts.simplify(body),
            *bound,
            value=kind,
        )
        return self.stored(value, kind)

    def ordered(self, value: Expr) -> tuple[Expr, ...]:
        """Its free indices, as the left side has them."""
        left = self.source.indices
        return tuple(sorted(free_indices(value), key=lambda index: left.index(index) if index in left else len(left)))

    def stored(self, value: Expr, label: str) -> Expr:
        """A read of the statement that has this value."""
        if value not in self.hoisted:
            name = self.target.fresh_name(f"{self.source.target.name}_{label}")
            indices = value.positions if value.op in SEQUENCES else self.ordered(value)
            self.hoisted[value] = scratch_statement(name, indices, value, self.source)
            self.statements.append(self.hoisted[value])
        return make.read(self.hoisted[value].target, self.hoisted[value].indices)
