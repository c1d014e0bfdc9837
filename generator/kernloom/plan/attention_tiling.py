"""The attention kernels: one on wgmma and TMA, and one on mma.sync that gathers its keys and also serves decoding."""

import math
from dataclasses import dataclass, replace

from kernloom.hardware.descriptor import OperandTile
from kernloom.hardware.dtypes import F16
from kernloom.hardware.mma import Mma, native_mma
from kernloom.language import make
from kernloom.language.tree import Expr, Statement, Tensor, accesses, find, free_indices
from kernloom.plan import attention
from kernloom.plan import map as map_family
from kernloom.plan.attention import Attention
from kernloom.plan.epilogue import Epilogue, plan_epilogue
from kernloom.plan.fusion import expressions_of, races
from kernloom.plan.model import Misfit, Option, Step, Target, by_name, round_up
from kernloom.plan.operands import Load, check_map_names, fitting_stages, instruction_of, plan_load, resolve_mma, swizzle_width
from kernloom.plan.products import stored_operand, stored_read
from kernloom.plan.views import span_of, view_of
from kernloom.spec.model import Schedule

KEYS = "mma tile stages split_k tensor_maps threads"
DECODE_ROWS = 64  # up to this many queries for each head of keys, reading the keys is all that costs
PLAN_HEADER_BYTES = 96


@dataclass(frozen=True)
class Gather:
    """Rows that are fetched one by one, wherever their subscripts point."""

    read: Expr
    axis: int  # the contiguous one
    guard: Expr  # the row is zero where this fails


@dataclass(kw_only=True)
class AttentionOption(Option):
    problem: Attention
    tile: tuple[int, int]
    stages: int
    score_mma: Mma
    value_mma: Mma

    @property
    def sizes(self) -> tuple[int, int]:
        """Of a query and of a value, padded to whole MMAs."""
        return round_up(self.problem.depth.extent.value, 16), round_up(self.problem.channel.extent.value, 16)

    @property
    def common_expressions(self) -> list[Expr]:
        p = self.problem
        bounds = [bound for bound in (p.keys.low, p.keys.high) if bound]
        return [*p.batch, p.query, p.key, p.group, p.scale, p.score, p.also_seen, *bounds, *expressions_of(p.row_results)]

    @property
    def instructions(self) -> list[Mma]:
        return [self.score_mma, self.value_mma]

    @property
    def settings(self) -> dict[str, object]:
        return {"mma": self.score_mma.shape, "tile": list(self.tile), "stages": self.stages}


@dataclass(kw_only=True)
class WgmmaAttention(AttentionOption):
    loads: dict[str, Load]  # q, k and v
    epilogue: Epilogue
    warpgroups: int
    query_stages: int
    buffers: int
    plan_bytes: int
    header_bytes: int = PLAN_HEADER_BYTES
    registers: tuple[int, int] | None
    ahead: int  # exponentials of each thread that run under the previous block's product with the values
    guess_limit: float  # a block is redone with a true maximum if its weights sum past this; 0 never guesses

    @property
    def expressions(self) -> list[Expr]:
        coordinates = [c for load in self.loads.values() for c in load.view.coordinates]
        return [*self.common_expressions, *coordinates, *self.epilogue.expressions]

    @property
    def tensors(self) -> list[Tensor]:
        return by_name([a.tensor for a in accesses(*self.expressions)] + [s.target for s in self.problem.row_results])


@dataclass(kw_only=True)
class MmaAttention(AttentionOption):
    gathers: dict[str, Gather]
    slabs: int
    splits: int  # 0 lets the call choose
    blocks_per_multiprocessor: int

    @property
    def kernel_suffixes(self) -> list[str]:
        return [""] if self.splits == 1 else ["", "_merge"]

    @property
    def aligned_axes(self) -> dict[str, int]:
        return {gather.read.tensor.name: gather.axis for gather in self.gathers.values()}

    @property
    def pitch(self) -> int:
        """Of a row in shared memory. The 16 spare bytes spread 8 rows over all banks."""
        return 2 * max(self.sizes) + 16

    @property
    def expressions(self) -> list[Expr]:
        gathered = [expr for gather in self.gathers.values() for expr in (gather.read, gather.guard)]
        return [*self.common_expressions, *gathered, *expressions_of(self.problem.element_results)]


def _stored(problem: Attention, role: str, line: Expr, column: Expr, prelude: list[Step], target: Target) -> Expr:
    """Computes an operand into scratch memory, once for each group of heads."""
    operand: Expr = getattr(problem, role)
    shared = [e for e in find("floor_divide", operand) if role != "q" and e.args == (problem.head, problem.group)]
    pickers = {e: make.ceil_divide(e.args[0].extent, make.apply("max", problem.group, 1)) for e in shared}
    order = [*(index for index in free_indices(operand) if index not in (line, column)), line, column]
    statement, read = stored_operand(operand, problem.dtype, order, pickers, f"{role}_rows", target)
    options = map_family.match([statement], target).options(None, target)
    prelude.append(Step("map", (statement.text,), options, [statement.target], "attention reads it as an operand"))
    return read


def _operands(problem: Attention) -> list[tuple[str, Expr, Expr, Expr]]:
    p = problem
    return [("q", p.q, p.query, p.depth), ("k", p.k, p.key, p.depth), ("v", p.v, p.key, p.channel)]


def _tile(schedule: Schedule, queries: int, keys: int) -> tuple[int, int]:
    if schedule.tile and len(schedule.tile) != 2:
        raise schedule.refuse("tile", "attention's `tile` is [queries, keys]")
    return (schedule.tile[0], schedule.tile[1]) if schedule.tile else (queries, keys)


def _plan_wgmma(problem: Attention, schedule: Schedule, target: Target) -> WgmmaAttention:
    schedule.allow_only("mma tile stages tensor_maps threads", "attention on wgmma")
    head, channels = problem.depth.extent.value, problem.channel.extent.value
    plain = problem.score is attention.DOT and problem.also_seen is make.TRUE
    gathers_scores = any(access.uses(problem.key) for access in accesses(problem.score, problem.also_seen))
    default_keys = 64 if max(head, channels) > 128 or gathers_scores else 128
    if schedule.mma and schedule.mma.shape:
        default_keys = schedule.mma.shape[1]
    threads = schedule.thread_count()
    queries, keys = _tile(schedule, threads // 2 - 64 if threads else 192 if channels <= 64 and plain and default_keys <= 128 else 128, default_keys)
    if queries not in (64, 128, 192) or keys % 16 or keys > 256 or threads not in (None, 2 * queries + 128):
        message = "on wgmma, a tile has 64, 128 or 192 queries, each 64 with 128 threads beside the producer's, and 16 to 256 keys in steps of 16"
        raise schedule.refuse("tile threads mma", message)
    score_mma = resolve_mma(schedule, native_mma("wgmma", keys, problem.dtype, problem.dtype), target.arch)
    if score_mma.n != keys:
        raise schedule.refuse("tile", f"the tile's {keys} keys must be the n of {score_mma.shape}")
    warpgroups, registers = queries // 64, (3 * keys + 2 * channels) // 4
    if registers > (limit := 136 if warpgroups == 3 else 200):
        message = f"{keys} keys at head size {channels} need {registers} accumulator registers a thread, and at most {limit} fit"
        raise schedule.refuse("tile mma", message, "use fewer keys, or fewer queries")
    prelude: list[Step] = []
    loads = {}
    for role, operand, line, column in _operands(problem):
        read = stored_read(operand, problem.dtype)
        view = read and view_of(read.tensor, read.args, [line], [column], target.facts)
        if view is None:
            read = _stored(problem, role, line, column, prelude, target)
            view = view_of(read.tensor, read.args, [line], [column], target.facts)
        if view is None or len(problem.batch) > 3:
            raise Misfit("TMA takes a query axis and at most 3 batch axes")
        rows, columns = queries if role == "q" else keys, round_up(column.extent.value, 64)
        width = swizzle_width(schedule, [view], 2 * columns)
        tile = OperandTile(problem.dtype, *((columns, rows, False) if role == "v" else (rows, columns, True)), width)
        loads[role] = plan_load(schedule, view, problem.dtype, tile, 0, rows, columns)
    check_map_names(schedule, [load.view for load in loads.values()])
    epilogue = plan_epilogue(problem.element_results, (problem.query,), (problem.channel,), None, math.gcd(channels, 64), target.facts)
    plan_bytes = PLAN_HEADER_BYTES + 4 * queries * (1 + bool(problem.keys.low))
    query_bytes, piece = loads["q"].tile.bytes, epilogue.buffer_bytes * 4 * warpgroups
    fixed, stage = 2 * plan_bytes + 96, loads["k"].tile.bytes + loads["v"].tile.bytes + 32
    stages = fitting_stages(schedule, target.arch, stage, query_bytes + piece + fixed, 2)
    spare = target.arch.shared_bytes - stages * stage - fixed
    query_stages = 2 if 2 * query_bytes + piece <= spare else 1
    buffers = 2 if query_stages * query_bytes + 2 * piece <= spare else 1
    guesses = not gathers_scores and registers <= (128 if warpgroups == 3 else 176)
    option = WgmmaAttention(
        family="attention",
        template="attention_wgmma",
        name=f"attention_wgmma_{queries}x{keys}",
        prelude=prelude,
        stores=problem.stores,
        threads=128 * (warpgroups + 1),
        problem=problem,
        tile=(queries, keys),
        stages=stages,
        score_mma=score_mma,
        value_mma=native_mma("wgmma", channels, problem.dtype, problem.dtype),
        loads=loads,
        epilogue=epilogue,
        warpgroups=warpgroups,
        query_stages=query_stages,
        buffers=buffers,
        plan_bytes=plan_bytes,
        registers={1: None, 2: (40, 232), 3: (32, 160)}[warpgroups],
        ahead=(8 if warpgroups == 3 else keys // 4) * guesses,
        guess_limit=(2.0**15 if problem.dtype is F16 else 2.0**64) * guesses,
    )
    for role, count in (("q", query_stages), ("k", stages), ("v", stages)):
        option.shared.add(role, count * loads[role].tile.bytes, 1024)
    option.shared.add("staging", buffers * piece, 1024)
    option.shared.add("plans", 2 * plan_bytes)
    for name, count in (("q", 2 * query_stages), ("k", 2 * stages), ("v", 2 * stages), ("plan", 4), ("request", 1)):
        option.shared.add(f"{name}_barriers", 8 * count, 8)
    return option


def _gather(operand: Expr, column: Expr, problem: Attention, target: Target) -> Gather | None:
    guard = make.TRUE
    if operand.op == "select" and make.is_const(operand.args[2], 0) and not operand.args[0].uses(column):
        guard, operand = operand.args[:2]
    read = stored_read(operand, problem.dtype)
    span = read and span_of(read.tensor, read.args, column, target.facts)
    return Gather(read, span.axis, guard) if read and span and target.facts.is_multiple(span.offset, 8) else None


def _plan_mma(problem: Attention, schedule: Schedule, target: Target, splits: int = 1) -> MmaAttention:
    schedule.allow_only("mma tile stages split_k threads", "attention on `instruction: mma`")
    size = round_up(max(problem.depth.extent.value, problem.channel.extent.value), 16)
    queries, keys = _tile(schedule, *((16, 32) if schedule.split_k else (128, 64) if size <= 128 else (64, 32)))
    threads = schedule.thread_count() or 32 * min(4, max(1, queries // 16))
    warps, slabs = threads // 32, queries // max(threads // 2, 1)
    if threads % 32 or not 1 <= warps <= 8 or queries % (16 * warps) or keys % 16 or keys % (4 * warps) or keys > 32 * warps:
        message = "on mma, each of up to 8 warps takes a multiple of 16 queries, and fetches 4 to 32 of the tile's keys, a multiple of 16"
        raise schedule.refuse("tile threads", message)
    if (registers := slabs * (size + keys) // 2) > 192:
        raise schedule.refuse("tile threads", f"this tile needs {registers} accumulator registers a thread, and at most 192 fit")
    prelude: list[Step] = []
    gathers = {}
    for role, operand, line, column in _operands(problem):
        gather = _gather(operand, column, problem, target)
        gather = gather or _gather(_stored(problem, role, line, column, prelude, target), column, problem, target)
        assert gather is not None
        gathers[role] = gather
    mma = resolve_mma(schedule, native_mma("mma", 8, problem.dtype, problem.dtype), target.arch)
    pitch = 2 * size + 16
    stages = fitting_stages(schedule, target.arch, 2 * keys * pitch, queries * pitch + 64, 2 if warps == 1 else 1, least=1)
    option = MmaAttention(
        family="attention",
        template="attention_mma",
        name=f"attention_mma_{queries}x{keys}",
        prelude=prelude,
        stores=problem.stores,
        threads=threads,
        problem=problem,
        tile=(queries, keys),
        stages=stages,
        score_mma=mma,
        value_mma=mma,
        gathers=gathers,
        slabs=slabs,
        splits=schedule.split_k or splits,
        blocks_per_multiprocessor=0,
    )
    option.shared.add("q", queries * pitch)
    option.shared.add("keys_and_values", 2 * stages * keys * pitch)
    option.shared.add("slots", 64)
    option.blocks_per_multiprocessor = max(1, min(8, target.arch.shared_bytes // (option.shared.bytes + 1024)))
    return option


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
        small = make.conjunction(make.apply("less", extent, 1 << 30) for extent in (*sizes, rows))
        return [replace(option, needs=small) for option in self._options(schedule, target)]

    def _options(self, schedule: Schedule | None, target: Target) -> list[AttentionOption]:
        problem = self.attention
        if schedule:
            schedule.allow_only(KEYS, "an attention kernel")
            decodes = not schedule.mma and (schedule.split_k or (schedule.tile and schedule.tile[0] < 64))
            if decodes or instruction_of(schedule, target.arch) == "mma":
                return [_plan_mma(problem, schedule, target)]
            try:
                return [_plan_wgmma(problem, schedule, target)]
            except Misfit as misfit:
                raise schedule.refuse("mma tile stages", f"this attention cannot run on wgmma: {misfit}", "use `mma: m16n8k16`") from None
        decode = _plan_mma(problem, Schedule(tile=(16, 32)), target, splits=0)
        decode.when = make.apply("at_most", make.apply("multiply", problem.query.extent, problem.group), DECODE_ROWS)
        if problem.query.extent is make.ONE:
            return [replace(decode, when=make.TRUE)]
        if target.arch.hopper:
            try:
                return [decode, _plan_wgmma(problem, Schedule(), target)]
            except Misfit:
                pass
        return [decode, _plan_mma(problem, Schedule(), target)]


def match(stores: list[Statement], target: Target, key_name: str) -> AttentionProblem:
    return AttentionProblem(attention.match(stores, target, key_name))
