"""Recognises dot, score, softmax, dot, whatever the names, the order of the axes and the spelling of the softmax."""

import math
from dataclasses import dataclass, replace

from kernloom.hardware.dtypes import BF16, F16, F32, F64, DType
from kernloom.language import make
from kernloom.language.algebra import is_size
from kernloom.language.facts import Facts
from kernloom.language.kinds import Form, Op, Reducer
from kernloom.language.ranges import Ranges
from kernloom.language.show import show
from kernloom.language.tree import Expr, Statement, Tensor, find, free_indices, replace_nodes, rewrite, walk
from kernloom.plan.attention.mask import MAX_EXTENT, KeyRange, split_mask
from kernloom.plan.factors import factors_of, holds_exactly, partition, unwidened
from kernloom.plan.fusion import approximated, body_over, expressions_of, over_indices, with_fast_math
from kernloom.plan.model import Misfit, Target

DOT, WEIGHTED, LSE = (make.variable(name, F32) for name in ("dot", "weighted", "lse"))
_TOTAL = make.variable("total", F32)
MAX_HEAD = 256
_WIDEST_KEY, _WIDEST_VALUE = 576, 512  # on Hopper, where two warpgroups can share a row's channels


@dataclass(frozen=True)
class Attention:
    stores: tuple[Statement, ...]  # as fused
    element_results: tuple[Statement, ...]  # in terms of WEIGHTED and LSE
    row_results: tuple[Statement, ...]
    batch: tuple[Expr, ...]
    query: Expr
    key: Expr
    depth: Expr  # the index that the scores sum over
    channel: Expr  # the result's own index
    q: Expr
    k: Expr
    v: Expr
    dtype: DType
    scale: Expr  # the same for all scores
    score: Expr  # in terms of DOT, without the scale
    keys: KeyRange
    also_seen: Expr  # what the mask asks beyond the range
    seen_if_cut: Expr  # and, unless `keys.holds`, instead of it
    head: Expr | None  # a batch index whose neighbours share their keys and values
    group: Expr  # how many of them do, as the spec divides
    facts: Facts  # as they stand inside a kernel
    masked: Expr  # the whole score in terms of DOT, as it was written
    exact_results: tuple[Statement, ...]  # with nothing approximated
    untested_below: Expr | None  # from this key on, blocks count as cut
    request: Expr | None = None  # the `segment` of the query that picks its keys. A tile stays within one

    @property
    def is_wide(self) -> bool:
        return max(self.depth.extent.integer, self.channel.extent.integer) > MAX_HEAD

    @property
    def sharers(self) -> Expr:
        """The heads in a group, which may be written as more than there are."""
        if self.head is None or self.group is self.head.extent or self.facts.at_most(self.group, self.head.extent):
            return self.group
        return make.apply(Op.MIN, self.group, self.head.extent)

    @property
    def scale_is_positive(self) -> bool:
        """Whether it is known to be positive, so that the largest score is also the largest scaled one."""
        return self.scale.op is Form.CONST and self.scale.number > 0

    @property
    def cuts_later_blocks(self) -> bool:
        """Whether the mask may cut other blocks of keys than a tile's last."""
        high = self.keys.high
        return (
            bool(self.keys.low or self.untested_below or (high and high.uses(self.query)))
            or self.keys.holds is not make.TRUE
        )

    @property
    def own_sequence(self) -> Expr | None:
        """The `segment` of the query, if each query's keys start with its own sequence."""
        segments = find(Form.SEGMENT, self.keys.low) if self.keys.low else []
        return next((segment for segment in segments if segment.args[0] is self.query), None)

    @property
    def sequence_ends(self) -> Tensor | None:
        return self.own_sequence.tensor if self.own_sequence else None

    @property
    def mask_moves(self) -> bool:
        """Whether tiles differ in how many keys they visit."""
        return any(bound and bound.free for bound in (self.keys.low, self.keys.high))


@dataclass(frozen=True)
class _Softmax:
    score: Expr
    top: Expr
    total: Expr | None


def _softmax_of(weight: Expr, key: Expr, reductions: list[Expr]) -> tuple[_Softmax, bool] | None:
    """The softmax that the weight belongs to, and whether the weight is already divided by the total."""
    if weight.op is Op.EXP_BELOW:
        score, shift = weight.args
    elif weight.op is Op.EXP and weight.args[0].op is Op.SUBTRACT:
        score, shift = weight.args[0].args
    else:
        return None
    normalised = shift.op is Op.LOG_TOTAL
    top = shift.args[0] if normalised else shift
    if (
        top.op is not Form.REDUCE
        or top.reducer is not Reducer.MAX
        or len(top.bound) != 1
        or body_over(top, [key]) is not score
    ):
        return None
    terms = (make.apply(Op.EXP_BELOW, score, top), make.apply(Op.EXP, make.apply(Op.SUBTRACT, score, top)))
    totals = [r for r in reductions if r.reducer is Reducer.SUM and len(r.bound) == 1 and body_over(r, [key]) in terms]
    return _Softmax(score, top, totals[0] if totals else None), normalised


def _weighted_sum(stores: list[Statement], key_name: str) -> tuple[Expr, Expr, _Softmax, Expr, Expr]:
    """The sum over the keys, its index, its softmax, its values, and itself in terms of WEIGHTED."""
    reductions = find(Form.REDUCE, *expressions_of(stores))
    for reduction in reversed(reductions):
        if reduction.reducer is not Reducer.SUM or len(reduction.bound) != 1:
            continue
        key = make.index(key_name, reduction.bound[0].extent)
        factors = []
        for factor in factors_of(body_over(reduction, [key])):
            rounds_weights = factor.op is Form.CAST and factor.value in (BF16, F16) and find(Form.REDUCE, factor)
            factors += factors_of(factor.args[0]) if rounds_weights else [factor]
        moving, outer = partition(factors, lambda factor, key=key: factor.uses(key))  # type: ignore[misc]
        for weight in moving:
            values = [factor for factor in moving if factor is not weight]
            if (found := _softmax_of(weight, key, reductions)) and values and find(Form.REDUCE, found[0].score):
                softmax, normalised = found
                result = make.product([WEIGHTED, *([] if normalised else [_TOTAL]), *outer], reduction.dtype)
                return reduction, key, softmax, unwidened(make.product(values, reduction.dtype)), result
    raise Misfit("it is not dot, score, softmax, dot")


def _with_results(value: Expr, summed: Expr, result: Expr, softmax: _Softmax, key: Expr) -> Expr:
    """Kernels know the normalised sum and the logsumexp, but not the maximum or the total by themselves."""
    top = make.variable("top", F32)
    names = {softmax.top: top} | ({softmax.total: _TOTAL} if softmax.total else {})
    no_weight = make.apply(Op.EQUAL, LSE, make.const(-math.inf, F32))
    all_masked = make.apply(Op.AND, no_weight, make.apply(Op.LESS, 0, key.extent))

    def nan_if(condition: Expr, otherwise: Expr) -> Expr:
        """A softmax that is spelled out gives NaN for a masked row, where the built-in one gives zero."""
        return make.select(condition, make.const(math.nan, F32), otherwise)

    def cancel(expr: Expr, empty: Expr) -> Expr:
        if expr.op is Op.LOG_TOTAL and expr.args == (top, _TOTAL):
            return LSE
        if expr.op is Op.ADD and set(expr.args) == {top, make.apply(Op.LOG, _TOTAL)}:
            return nan_if(all_masked, LSE)
        factors = factors_of(expr) if expr.op in (Op.MULTIPLY, Op.DIVIDE) else []
        for inverse in (make.apply(Op.INVERSE_OR_ZERO, _TOTAL), make.apply(Op.DIVIDE, 1, _TOTAL)):
            if _TOTAL in factors and inverse in factors:
                factors.remove(_TOTAL)
                factors.remove(inverse)
                return nan_if(empty if inverse.op is Op.DIVIDE else make.FALSE, make.product(factors, F32))
        return expr

    result = cancel(replace_nodes(result, names), all_masked)
    if _shifts_by_lse(summed):
        result = nan_if(all_masked, result)
    value = rewrite(replace_nodes(value, {summed: result} | names), lambda expr: cancel(expr, no_weight))
    if find(Form.REDUCE, value) or {top, _TOTAL} & set(walk(value)):
        raise Misfit("what follows the softmax may read its result and its logsumexp, and no other reduction")
    return value


def _shifts_by_lse(summed: Expr) -> bool:
    return any(e.op is Op.SUBTRACT and e.args[1].op is Op.LOG_TOTAL for e in walk(summed.body))


def _is_uniform(expr: Expr) -> bool:
    return not expr.free and not find(Form.VARIABLE, expr)


def _gather_uniform(expr: Expr) -> Expr:
    """Multiplies the factors that all scores share first, so that each score pays for one multiplication."""
    if expr.op not in (Op.MULTIPLY, Op.DIVIDE) or expr.dtype is not F32:
        return expr
    uniform, rest = partition(factors_of(expr), _is_uniform)
    return make.apply(Op.MULTIPLY, make.product(uniform, F32), make.product(rest, F32)) if uniform and rest else expr


def _in_terms_of_dot(score: Expr, dot: Expr, outer: list[Expr]) -> Expr:
    """`outer` are the factors that were moved out of the dot product."""
    if dot.dtype is not F32 and Ranges().magnitude(dot) > 1 << 24:
        raise Misfit("its dot product is an integer that f32 may not hold; cast the operands to f32", near_miss=True)
    in_f32 = make.product([DOT, *(make.cast(factor, F32) for factor in outer)], F32)
    return replace_nodes(score, {dot: make.cast(in_f32, dot.dtype), make.cast(dot, F32): in_f32})


def _query_index(q: Expr, k: Expr, v: Expr, score: Expr, rows: list[Expr], target: Target) -> Expr:
    candidates = [index for index in rows if q.uses(index) and not k.uses(index) and not v.uses(index)]
    conditions = [expr for expr in walk(score) if not expr.dtype.is_float and expr.op not in (Form.INDEX, Form.READ)]
    candidates.sort(key=lambda index: (not any(c.uses(index) for c in conditions), index.extent.op is Form.CONST))
    return candidates[0] if candidates else make.index(target.fresh_name("query"), make.ONE)


def _shared_heads(batch: tuple[Expr, ...], k: Expr, v: Expr, facts: Facts) -> tuple[Expr | None, Expr]:
    for head in reversed(batch):
        if not k.uses(head) and not v.uses(head):
            return head, head.extent
        for quotient in find(Op.FLOOR_DIVIDE, k, v):
            elsewhere = any(replace_nodes(operand, {quotient: make.ZERO}).uses(head) for operand in (k, v))
            group = quotient.args[1]
            if quotient.args[0] is head and is_size(group) and facts.at_most(make.ZERO, group) and not elsewhere:
                return head, group
    return None, make.ONE


def match(stores: list[Statement], target: Target, key_name: str) -> Attention:
    summed, key, softmax, v, result = _weighted_sum(stores, key_name)

    def slow(reason: str) -> Misfit:
        return Misfit(reason, near_miss=True)

    dot, *others = find(Form.REDUCE, softmax.score)
    if others or dot.reducer is not Reducer.SUM or len(dot.bound) != 1 or find(Form.REDUCE, v):
        raise slow("its score must hold exactly one sum, over one index, and its values none")
    depth = make.index(target.fresh_name("depth"), dot.bound[0].extent)
    moving, outer = partition(factors_of(body_over(dot, [depth])), lambda factor: factor.uses(depth))
    k, q = (unwidened(make.product(side, dot.dtype)) for side in partition(moving, lambda factor: factor.uses(key)))
    channels = [index for index in free_indices(summed) if not softmax.score.uses(index)]
    if len(channels) != 1 or not q.uses(depth) or not k.uses(depth) or not v.uses(*channels):
        raise slow(
            "its score must be a dot product of a query and a key, and its values must have one axis of their own"
        )
    channel = channels[0]
    dtype = next((t for t in (BF16, F16) if all(holds_exactly(t, operand) for operand in (q, k, v))), None)
    if dtype is None or summed.dtype is not F32 or dot.dtype is F64:
        types = ", ".join(str(make.stored_type(operand)) for operand in (q, k, v))
        raise slow(f"queries, keys and values must all be bf16 or all f16, but are {types}; cast them")
    halves_evenly = channel.extent.op is Form.CONST and channel.extent.integer % 128 == 0
    may_be_wide = target.arch.hopper and halves_evenly and len(summed.free) <= 5 and not target.has_schedules
    for extent, widest in ((depth.extent, _WIDEST_KEY), (channel.extent, _WIDEST_VALUE)):
        most = widest if may_be_wide else MAX_HEAD
        if extent.op is not Form.CONST or extent.integer % 8 or not 0 < extent.integer <= most:
            raise slow(f"the head size, {show(extent)}, must be fixed by `variants` at a multiple of 8, up to {most}")
    if any(store.scatters or store.target.dtype.is_packed or store.target.dtype.bits > 64 for store in stores):
        raise Misfit("what follows attention cannot scatter, or write 4-bit elements")
    space = next((store.indices for store in stores if set(store.indices) == set(free_indices(summed))), None)
    if space is None:
        raise Misfit("the attention's result is used for more elements than it has")
    rows = [index for index in space if index is not channel]
    results = []
    for store in stores:
        store = over_indices(store, space if len(store.indices) == len(space) else tuple(rows), target.facts)
        results.append(replace(store, value=_with_results(store.value, summed, result, softmax, key)))
    masked = _in_terms_of_dot(softmax.score, dot, outer)
    facts = target.facts.with_limit([index.extent for index in (*rows, key)], MAX_EXTENT)
    score, mask = split_mask(masked, key, facts)
    uniform, rest = partition(factors_of(rewrite(score, _gather_uniform)), _is_uniform)
    (score,) = approximated([make.product(rest, F32)], [mask.also_seen], rough_tanh=True)
    query = _query_index(q, k, v, masked, rows, target)
    batch = tuple(index for index in rows if index is not query)
    fast = with_fast_math(results)
    return Attention(
        tuple(stores),
        tuple(store for store in fast if channel in store.indices),
        tuple(store for store in fast if channel not in store.indices),
        batch,
        query,
        key,
        depth,
        channel,
        q,
        k,
        v,
        dtype,
        make.product(uniform, F32),
        score,
        mask.keys,
        mask.also_seen,
        mask.seen_if_cut,
        *_shared_heads(batch, k, v, facts),
        facts,
        masked,
        tuple(results),
        mask.untested_below,
    )


def by_requests(problem: Attention) -> Attention | None:
    """Where `segment(ends, i)` picks the keys, each token is a batch of its own. This takes i as the query."""
    for segment in find(Form.SEGMENT, problem.k, problem.v):
        token = segment.args[0]
        apart = any(replace_nodes(operand, {segment: make.ZERO}).uses(token) for operand in (problem.k, problem.v))
        if token in problem.batch and not apart:
            has_query = any(problem.query in each.indices for each in problem.exact_results)
            batch = tuple(index for index in (*problem.batch, *[problem.query] * has_query) if index is not token)
            head, group = _shared_heads(batch, problem.k, problem.v, problem.facts)
            return replace(problem, batch=batch, query=token, head=head, group=group, request=segment)
    return None
