"""Which attention kernels are compiled, and which sizes each serves."""

from contextlib import suppress
from dataclasses import dataclass, replace

from kernloom.language import make
from kernloom.language.kinds import Op
from kernloom.language.tree import Expr, Statement
from kernloom.plan.attention import match as attention
from kernloom.plan.attention.mask import MAX_EXTENT
from kernloom.plan.attention.match import Attention
from kernloom.plan.attention.mma import plan_mma
from kernloom.plan.attention.option import AttentionOption
from kernloom.plan.attention.packed import plan_packed
from kernloom.plan.attention.wgmma import plan_wgmma
from kernloom.plan.fusion import races
from kernloom.plan.model import Misfit, Target
from kernloom.plan.operands import instruction_of
from kernloom.plan.option import Option
from kernloom.spec.model import Schedule

KEYS = "mma tile stages split_k tensor_maps threads"
DECODE_ROWS = 64  # up to this many queries for each head of keys, reading the keys is all that costs
_LEAST_PACKED_ROWS, _MOST_PACKED_QUERIES, _LEAST_PACKED_KEYS = 33, 96, 1024
_LEAST_FURTHER_TOKENS = 16


@dataclass(frozen=True)
class AttentionProblem:
    family = "attention"
    keys = KEYS
    attention: Attention

    @property
    def stores(self) -> tuple[Statement, ...]:
        return self.attention.stores

    def races(self, store: Statement, name: str) -> bool:
        return races(store, name, self.stores)

    def options(self, schedule: Schedule | None, target: Target) -> list[Option]:
        problem = self.attention
        sizes = [index.extent for index in (problem.query, problem.key, *problem.batch)]
        rows = make.product(index.extent for index in (problem.query, *problem.batch))
        small = make.conjunction(make.apply(Op.LESS, extent, MAX_EXTENT) for extent in (*sizes, rows))
        return [replace(each, needs=make.conjunction([small, each.needs])) for each in self._options(schedule, target)]

    def _options(self, schedule: Schedule | None, target: Target) -> list[AttentionOption]:
        problem = self.attention
        if schedule:
            schedule.allow_only(KEYS, "an attention kernel")
            decodes = not schedule.mma and (schedule.split_k or (schedule.tile and schedule.tile[0] < 64))
            if decodes or instruction_of(schedule, target.arch) == "mma":
                return [plan_mma(problem, schedule, target)]
            try:
                return _persistent(problem, schedule, target)
            except Misfit as misfit:
                raise schedule.refuse(
                    "mma tile stages", f"this attention cannot run on wgmma: {misfit}", "use `mma: m16n8k16`"
                ) from None
        if not target.arch.hopper:
            return _on_mma(problem, target)
        if problem.is_wide:
            return [*_ragged(problem, target), *_wide(problem, target)]
        decode, *general = _on_mma(problem, target)
        with suppress(Misfit):
            general = general and _with_lower_tiles(_persistent(problem, Schedule(), target), target)
        return [*_ragged(problem, target), *_packed(problem, target), decode, *general]


def _on_mma(problem: Attention, target: Target) -> list[AttentionOption]:
    decode = plan_mma(problem, Schedule(tile=(16, 32)), target, splits=0)
    if problem.query.extent is make.ONE:
        return [decode]
    return [
        replace(decode, when=make.apply(Op.AT_MOST, _rows(problem), DECODE_ROWS)),
        plan_mma(problem, Schedule(), target),
    ]


def _rows(problem: Attention) -> Expr:
    return make.apply(Op.MULTIPLY, problem.query.extent, problem.sharers)


def _persistent(problem: Attention, schedule: Schedule, target: Target) -> list[AttentionOption]:
    """Pages of a length that TMA cannot take are copied."""
    direct = plan_wgmma(problem, schedule, target)
    return [direct] if direct.needs is make.TRUE else [direct, plan_wgmma(problem, schedule, target, copies_pages=True)]


def _with_lower_tiles(options: list[AttentionOption], target: Target) -> list[AttentionOption]:
    """Tiles of 192 queries are the fastest, unless a short sequence leaves much of them empty."""
    problem = options[0].problem
    if options[0].tile[0] != 192 or len(options) > 1:
        return options
    low, high = (
        make.apply(Op.MULTIPLY, make.ceil_divide(problem.query.extent, rows), weight)
        for rows, weight in ((128, 3), (192, 4))
    )
    when = make.apply(Op.AT_MOST, low, high)
    return [replace(plan_wgmma(problem, Schedule(tile=(128, 128)), target, is_short=True), when=when)] * (
        when is not make.FALSE
    ) + options


def _wide(problem: Attention, target: Target) -> list[AttentionOption]:
    direct = plan_packed(problem, target)
    return [direct] if direct.needs is make.TRUE else [direct, plan_packed(problem, target, copies_pages=True)]


def _packed(problem: Attention, target: Target) -> list[AttentionOption]:
    """For more rows than mma.sync keeps up with, and too few queries to fill a tile with one head."""
    limits = (
        (make.const(_LEAST_PACKED_ROWS), _rows(problem)),
        (problem.query.extent, make.const(_MOST_PACKED_QUERIES)),
        (make.const(_LEAST_PACKED_KEYS), problem.key.extent),
    )
    when = make.conjunction(make.apply(Op.AT_MOST, *pair) for pair in limits)
    with suppress(Misfit):
        if when is not make.FALSE and problem.query.extent is not problem.key.extent:
            return [replace(plan_packed(problem, target), when=when)]
    return []


def _ragged(problem: Attention, target: Target) -> list[AttentionOption]:
    """Where nearly every request has one token, each token is better taken by itself."""
    with suppress(Misfit):
        if (ragged := attention.by_requests(problem)) and ragged.request:
            requests = ragged.request.tensor.shape[0]
            further = make.apply(Op.MAX, make.apply(Op.FLOOR_DIVIDE, requests, 2), _LEAST_FURTHER_TOKENS)
            when = make.apply(Op.AT_MOST, make.apply(Op.ADD, requests, further), ragged.query.extent)
            option = plan_packed(ragged, target)
            few = make.apply(Op.LESS, make.product([requests, *(each.extent for each in ragged.batch)]), MAX_EXTENT)
            return [replace(option, when=when, needs=make.conjunction([option.needs, few]))]
    return []


def match(stores: list[Statement], target: Target, key_name: str) -> AttentionProblem:
    return AttentionProblem(attention.match(stores, target, key_name))
