"""A long sum with a small result, as slices that fill the GPU, and a second launch that adds them up in order."""

from dataclasses import dataclass, replace

from kernloom.hardware.dtypes import F32
from kernloom.language import make
from kernloom.language.kinds import Form, Op, Reducer
from kernloom.language.tree import Expr, Statement, node, replace_nodes
from kernloom.plan.costs import MULTIPROCESSORS
from kernloom.plan.lowering import scratch_statement
from kernloom.plan.matmul.match import Matmul
from kernloom.plan.matmul.option import MatmulOption
from kernloom.plan.matmul.tiling import natural_depth, plan_tiling
from kernloom.plan.model import Misfit, Target
from kernloom.plan.option import Option, Step
from kernloom.plan.reduce import match as reduce_family
from kernloom.spec.model import Schedule

_SHORTEST_SLICE = 512
_MOST_TERMS = (1 << 31) - (1 << 17)  # the last slices may overhang, and kernels count in 32 bits
_LEAST_SLICES = 4  # a cluster holds fewer for less
_TILES = ((128, 128), (64, 64))  # slices are counted for the first


@dataclass(kw_only=True)
class SlicedOption(Option):
    tilings: list[MatmulOption]  # of its first step


def _can_be_sliced(problem: Matmul) -> bool:
    (total, *others) = problem.sums
    is_plain = not (
        others or problem.group or problem.limits or problem.folds or problem.reduced_size or problem.is_converted
    )
    has_plain_sum = total.result.dtype is F32 and not (total.block or total.a.gather or total.b.gather)
    return is_plain and has_plain_sum and len(problem.batch) < 3


def _slices_in(problem: Matmul, target: Target) -> Expr:
    count = target.facts.count
    tiles = make.product(map(make.ceil_divide, (count(problem.rows), count(problem.columns)), _TILES[0]))
    room = make.apply(Op.FLOOR_DIVIDE, MULTIPROCESSORS, make.product((tiles, count(problem.batch))))
    longest = make.apply(Op.FLOOR_DIVIDE, problem.sums[0].depth, _SHORTEST_SLICE)
    return make.apply(Op.MAX, make.apply(Op.MIN, room, longest), 1)


def _partial_sums(problem: Matmul, part: Expr, target: Target) -> Statement:
    """Any way to share out the terms serves. This one says how many each slice has."""
    (total,) = problem.sums
    is_own = make.apply(Op.EQUAL, make.apply(Op.MODULO, total.reduction.bound[-1], part.extent), part)
    value = total.reduction.with_args(
        (make.select(is_own, total.reduction.body, make.const(0, total.reduction.dtype)), *total.reduction.bound)
    )
    first = problem.stores[0]
    indices = (part, *problem.batch, *problem.rows, *problem.columns)
    partial = scratch_statement(target.fresh_name(f"{first.target.name}_slices"), indices, value, first)
    return replace(partial, target=replace(partial.target, dtype=F32), slices=True)


def _tilings(sliced: Matmul, target: Target) -> list[MatmulOption]:
    options = []
    for rows, columns in _TILES:
        is_deep = rows == 64 and target.arch.hopper and sliced.sums[0].a.dtype.bits > 8
        tile = (rows, columns, natural_depth(sliced) * (2 if is_deep else 1))
        option = plan_tiling(sliced, Schedule(tile=tile), target)
        options.append(replace(option, name=f"{option.name}_slices"))
    return options


def in_slices(problem: Matmul, target: Target) -> list[Option]:
    """The option, if some sizes would have a use for it."""
    if not _can_be_sliced(problem):
        return []
    count = target.facts.simplify(_slices_in(problem, target))
    if target.facts.at_most(count, make.const(_LEAST_SLICES - 1)):
        return []
    (total,), part = problem.sums, make.index(target.fresh_name("slice"), count)
    partial = _partial_sums(problem, part, target)
    joined = node(Form.REDUCE, F32, make.read(partial.target, partial.indices), part, value=Reducer.SUM)
    stores = [each.changed(lambda expr: replace_nodes(expr, {total.result: joined})) for each in problem.results]
    try:
        joining = reduce_family.match(stores, target, [part.name])
    except Misfit:
        return []
    sliced = replace(
        problem,
        stores=(partial,),
        results=(replace(partial, value=total.result),),
        batch=(part, *problem.batch),
        sums=(replace(total, slice=part),),
    )
    tilings, texts = _tilings(sliced, target), tuple(dict.fromkeys(store.text for store in problem.stores))
    steps = [
        Step("matmul", texts, list(tilings), [partial.target], "the slices of its sum are added up by another launch"),
        Step("reduce", texts, [replace(each, name=f"{each.name}_slices") for each in joining.few_options(target)]),
    ]
    when = make.apply(Op.AT_MOST, _LEAST_SLICES, count)
    return [
        SlicedOption(
            family="sequence",
            template="matmul/slices",
            name="",
            when=when,
            needs=make.apply(Op.AT_MOST, total.depth, _MOST_TERMS),
            prelude=steps,
            tilings=tilings,
        )
    ]
