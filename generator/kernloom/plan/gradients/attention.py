"""Restates each attention in one plain form, whose gradient needs no pass over the scores for their sums.

With weights p = exp(score - logsumexp), a score's gradient is p * (d_p - delta), where delta is the sum of
d_result * result along a row, less the gradient of the logsumexp.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernloom.hardware.dtypes import F32, DType
from kernloom.language import make
from kernloom.language.kinds import Form, Op, Reducer
from kernloom.language.show import show
from kernloom.language.tree import (
    Expr,
    Statement,
    Tensor,
    find,
    free_indices,
    node,
    replace_nodes,
    rewrite,
    without_dead,
)
from kernloom.plan.attention.candidates import Candidate, candidates_in
from kernloom.plan.attention.match import DOT, LSE, WEIGHTED, Attention, match
from kernloom.plan.fusion import fuse
from kernloom.plan.gradients.tape import Tape
from kernloom.plan.graph import Graph, reached
from kernloom.plan.lowering import inlined
from kernloom.plan.model import Misfit, Target
from kernloom.spec.model import Role

_MOST_STEPS = 32  # here no statement is inlined yet


@dataclass(frozen=True)
class PlainAttention:
    """The statements as the backward kernel sees them."""

    dot: Statement
    score: Statement
    logsumexp: Statement
    weights: Statement
    weighted: Statement
    in_one_pass: Statement  # the last, as the forward kernel has it
    dtype: DType
    channel: Expr

    @property
    def on_chip(self) -> set[Tensor]:
        return {self.dot.target, self.score.target, self.weights.target}


def read_of(statement: Statement) -> Expr:
    return make.read(statement.target, statement.indices)


def with_value(statement: Statement, value: Expr) -> Statement:
    """And with the text that `explain` shows for it."""
    target = make.read(statement.target, statement.subscripts)
    return replace(statement, value=value, text=f"{show(target)} = {show(value, depth=10)}")


def _recognised(candidate: Candidate, graph: Graph, tape: Tape, target: Target) -> Attention:
    """The matcher must see through intermediates to the operands, and know the types of those that are rounded."""
    pointwise = {
        position: tape.stored_type(read_of(statement))
        for position, statement in enumerate(graph.statements)
        if statement.target.role is Role.INTERMEDIATE and not statement.value.bound and position not in candidate.nodes
    }
    narrow = {graph.statements[n].target: dtype for n, dtype in pointwise.items() if dtype.is_float and dtype.bits < 32}
    wide = {position for position, dtype in pointwise.items() if dtype is F32}
    sums = [position for position in candidate.core if graph.statements[position].value.bound]
    operands = reached(sums, lambda position: [each for each in graph.producers(position) if each in wide])

    def with_known_types(expr: Expr) -> Expr:
        return make.cast(expr, narrow[expr.tensor]) if expr.op is Form.READ and expr.tensor in narrow else expr

    run = [
        each.changed(lambda root: rewrite(root, with_known_types))
        for each in graph.run_of({*candidate.nodes, *operands})
    ]
    return match(fuse(run, graph.read_outside(candidate.nodes), tape.facts), target, tape.fresh("j"))


def _statement(name: str, indices: Sequence[Expr], value: Expr, tape: Tape) -> Statement:
    tensor = Tensor(tape.fresh(name), value.dtype, tuple(index.extent for index in indices), Role.INTERMEDIATE)
    tape.write(tensor, indices, value)
    return tape.statements[-1]


def _as_rows(operand: Expr, name: str, found: Attention, tape: Tape) -> Expr:
    """The fused kernel gives the gradient of a plain read. What is behind that is left to other launches."""
    shared = [each for each in find(Op.FLOOR_DIVIDE, operand) if each.args == (found.head, found.group)]
    read = operand.body if operand.op is Form.CAST else operand
    if read.op is Form.READ and all(
        at in shared or (at.op is Form.INDEX and at.extent is extent)
        for at, extent in zip(read.args, read.tensor.shape, strict=True)
    ):
        return operand
    groups = {each: tape.index("group", _count_of_groups(each.args[0], each.args[1], tape)) for each in shared}
    value = replace_nodes(operand, groups)
    indices = free_indices(value)
    rows = _statement(name, indices, make.cast(value, found.dtype), tape)
    return replace_nodes(read_of(rows), {group: quotient for quotient, group in groups.items()})


def _count_of_groups(head: Expr, size: Expr, tape: Tape) -> Expr:
    if size.op is Op.FLOOR_DIVIDE and size.args[0] is head.extent and size.args in tape.facts.multiples:
        return size.args[1]
    return tape.facts.simplify(make.ceil_divide(head.extent, size))


def _restated(found: Attention, tape: Tape) -> tuple[PlainAttention, list[Statement]]:
    """Writes it on the tape. Also gives the statements that read its results, which are not yet written."""
    stem, key = found.stores[0].target.name.removesuffix("_sum"), found.key
    q, k, v = (_as_rows(getattr(found, role), f"{stem}_{role}", found, tape) for role in "qkv")
    rows = (*found.batch, *[found.query] * q.uses(found.query))

    def summed(a: Expr, b: Expr, index: Expr) -> Expr:
        term = make.apply(Op.MULTIPLY, make.cast(a, F32), make.cast(b, F32))
        return node(Form.REDUCE, F32, term, index, value=Reducer.SUM)

    dot = _statement(f"{stem}_dot", (*rows, key), summed(q, k, found.depth), tape)
    score = _statement(f"{stem}_score", dot.indices, replace_nodes(found.masked, {DOT: read_of(dot)}), tape)
    total = node(Form.REDUCE, F32, read_of(score), key, value=Reducer.LOGSUMEXP)
    logsumexp = _statement(f"{stem}_logsumexp", rows, total, tape)
    weight = make.apply(Op.EXP_BELOW, read_of(score), read_of(logsumexp))
    weights = _statement(f"{stem}_weights", dot.indices, weight, tape)
    space = next(store.indices for store in found.exact_results if found.channel in store.indices)
    weighted = _statement(f"{stem}_weighted", space, summed(read_of(weights), v, key), tape)
    in_one_pass = replace(weighted, value=summed(node(Form.SOFTMAX, F32, read_of(score), key), v, key))
    known = {WEIGHTED: read_of(weighted), LSE: read_of(logsumexp)}
    results = [with_value(store, replace_nodes(store.value, known)) for store in found.exact_results]
    return PlainAttention(dot, score, logsumexp, weights, weighted, in_one_pass, found.dtype, found.channel), results


def with_plain_attentions(tape: Tape, target: Target) -> list[PlainAttention]:
    """Replaces the tape's statements. An attention that no fused kernel takes stays as it is."""
    plain: list[PlainAttention] = []
    tried: set[frozenset[Tensor]] = set()
    while True:
        graph = Graph(without_dead(tape.statements))
        candidates = {
            frozenset(statement.target for statement in graph.run_of(each.nodes)): each
            for each in candidates_in(graph, _MOST_STEPS)
        }
        if not (replaced := next((targets for targets in candidates if targets not in tried), None)):
            return plain
        tried.add(replaced)
        try:
            found = _recognised(candidates[replaced], graph, tape, target)
        except Misfit:
            continue
        tape.statements = [statement for statement in graph.statements if statement.target not in replaced]
        tape.source = found.stores[0]
        attention, results = _restated(found, tape)
        tape.statements = Graph([*tape.statements, *results]).statements
        tape.values |= {result.target: result.value for result in results}
        tape.known = {value: read for value, read in tape.known.items() if read.tensor not in replaced}
        plain.append(attention)


def without_masked_rows(expr: Expr) -> Expr:
    """A softmax that is spelt out gives NaN for a row with no keys. Such a row has no gradient to speak of."""

    def rule(each: Expr) -> Expr:
        is_nan = each.op is Form.SELECT and each.args[1].op is Form.CONST and math.isnan(each.args[1].number)
        return each.args[2] if is_nan else each

    return rewrite(expr, rule)


def given_result(weighted: Statement, statements: Sequence[Statement], tape: Tape) -> Expr | None:
    """The read of an output that is the weighted sum and no more, so that the sum need not be saved."""
    definitions = {each.target: each for each in statements if each.target.role is Role.INTERMEDIATE}
    for output in (each for each in statements if each.target not in definitions and not each.scatters):
        value = make.cast(output.value, output.target.dtype)
        while value.dtype.is_float:
            if value.op is Form.CAST and value.cast_to.bits >= 16:
                value = value.body
            elif value.op is Form.READ and value.tensor in definitions and value.tensor != weighted.target:
                value = inlined(definitions[value.tensor], value.args, tape.facts)
            else:
                break
        if value.op is Form.READ and value.tensor == weighted.target and set(value.args) == set(output.indices):
            own = dict(zip(value.args, weighted.indices, strict=True))
            return make.cast(make.read(output.target, [own.get(at, at) for at in output.subscripts]), F32)
    return None
