"""What each term of a reduction or a scan gets of the result's gradient."""

from kernloom.hardware.dtypes import BF16, F16, F32, F64, I64, TF32, DType
from kernloom.hardware.mma import FP8
from kernloom.language import make
from kernloom.language.kinds import RUNNING, Form, Op, Reducer
from kernloom.language.loops import Span
from kernloom.language.tree import Expr, Statement, find, node, replace_nodes, substitute
from kernloom.plan.factors import factors_of, has_two_sides
from kernloom.plan.gradients.tape import Tape, reduced_like
from kernloom.plan.gradients.transpose import Share, or_zero
from kernloom.plan.lowering import JOINS


def through_reduction(total: Expr, share: Share, tape: Tape) -> tuple[Expr, Share]:
    """The term, over new indices, and its share."""
    kind, value, guard, body = total.reducer, share.value, share.guard, total.body
    if has_two_sides(total) and (found := on_tensor_cores(total, tape)):
        dtype, body = found
        rounded = make.cast(or_zero(guard, value), dtype)
        value, guard = tape.kept(rounded, f"d_{tape.source.target.name}_{dtype}"), make.TRUE
    counters = [tape.index(index.name, index.extent) for index in total.bound]
    term = substitute(body, {old.name: new for old, new in zip(total.bound, counters, strict=True)})
    if kind is Reducer.MEAN:
        count = make.product(index.extent for index in total.bound)
        value = make.apply(Op.DIVIDE, value, make.cast(count, value.dtype))
    elif kind in (Reducer.MAX, Reducer.MIN):
        guard = make.conjunction([guard, make.apply(Op.EQUAL, _flat(counters), _winner(total, tape))])
    elif kind is Reducer.PROD:
        value = make.apply(Op.MULTIPLY, value, _other_factors(total, term, tape))
    spans = (Span(counter, count=total.count if total.op is Form.LOOP else None) for counter in counters)
    return term, Share(value, guard, (*share.spans, *spans))


def on_tensor_cores(product: Expr, tape: Tape) -> tuple[DType, Expr] | None:
    """The type of its operands, and its term with a softmax's weights rounded to that, as in fused attention."""
    factors = {factor: tape.stored_type(factor) for factor in factors_of(product.body) if factor.uses(*product.bound)}
    types = {BF16 if dtype in FP8 else dtype for dtype in factors.values()} & {BF16, F16, TF32}
    wide = [factor for factor, dtype in factors.items() if dtype in (F32, F64)]
    if len(types) != 1 or product.dtype is not F32 or not all(find(Op.EXP_BELOW, tape.defined(each)) for each in wide):
        return None
    dtype = types.pop()
    return dtype, replace_nodes(product.body, {weight: make.cast(weight, dtype) for weight in wide})


def _flat(indices: list[Expr]) -> Expr:
    flat = indices[0]
    for index in indices[1:]:
        flat = make.apply(Op.ADD, make.apply(Op.MULTIPLY, flat, index.extent), index)
    return flat


def _winner(extreme: Expr, tape: Tape) -> Expr:
    """The flat position of the first term that is the largest, or the smallest."""
    kind = Reducer.ARGMAX if extreme.reducer is Reducer.MAX else Reducer.ARGMIN
    name = f"{tape.source.target.name}_{kind}"
    if len(extreme.bound) == 1:
        return tape.kept(reduced_like(extreme, kind, extreme.body), name)
    flat = rest = tape.index("flat", make.product(index.extent for index in extreme.bound))
    digits = {}
    for index in reversed(extreme.bound):
        digits[index.name] = rest if index is extreme.bound[0] else make.apply(Op.MODULO, rest, index.extent)
        rest = make.apply(Op.FLOOR_DIVIDE, rest, index.extent)
    return tape.kept(node(Form.REDUCE, I64, substitute(extreme.body, digits), flat, value=kind), name)


def _other_factors(product: Expr, own: Expr, tape: Tape) -> Expr:
    """Their product, even where this one is zero."""
    name, one, is_zero = tape.source.target.name, make.const(1, own.dtype), make.apply(Op.EQUAL, product.body, 0)
    zeros = tape.kept(reduced_like(product, Reducer.SUM, make.cast(is_zero, I64)), f"{name}_zeros")
    rest = tape.kept(reduced_like(product, Reducer.PROD, make.select(is_zero, one, product.body)), f"{name}_nonzero")
    own_is_zero = make.apply(Op.EQUAL, own, 0)
    has_no_other_zero = make.apply(Op.EQUAL, zeros, make.cast(own_is_zero, I64))
    return or_zero(has_no_other_zero, make.apply(Op.DIVIDE, rest, make.select(own_is_zero, one, own)))


def step_of_scan(scan: Expr, statement: Statement) -> Expr:
    """The scan as a recurrence, which reads the statement's target at the position before."""
    along, index, kind = scan.along, scan.step, RUNNING[scan.along.function]
    before = {index.name: make.apply(Op.ADD if along.reverse else Op.SUBTRACT, index, 1)}
    taken = make.apply(Op.SUBTRACT, make.apply(Op.SUBTRACT, index.extent, 1), index) if along.reverse else index
    earlier = substitute(make.read(statement.target, statement.indices), before)
    term = substitute(scan.body, before) if along.exclusive else scan.body
    if kind is Reducer.LOGSUMEXP:
        top = make.apply(Op.MAX, earlier, term)
        total = make.apply(Op.ADD, *(make.apply(Op.EXP_BELOW, each, top) for each in (earlier, term)))
        joined = make.apply(Op.LOG_TOTAL, top, total)
    else:
        joined = make.apply(JOINS[kind], earlier, term)
    step = make.select(make.apply(Op.LESS, int(along.exclusive), taken), joined, term)
    return or_zero(make.apply(Op.LESS, 0, taken), step) if along.exclusive else step  # only its slopes matter
