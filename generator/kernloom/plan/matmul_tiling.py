"""Derives every number of a matmul kernel from its schedule, or refuses with the rule that the schedule breaks."""

import math
from dataclasses import dataclass

from kernloom.faults import refuse
from kernloom.hardware.architectures import MAX_CLUSTER
from kernloom.hardware.descriptor import OperandTile
from kernloom.hardware.dtypes import F32
from kernloom.hardware.mma import FP8, Mma, native_mma
from kernloom.language import make
from kernloom.language.algebra import positive_divisor
from kernloom.language.tree import Expr, Tensor, accesses, find, replace_nodes
from kernloom.plan.epilogue import Epilogue, plan_epilogue
from kernloom.plan.matmul import Matmul, Sum
from kernloom.plan.model import Option, SharedMemory, Target, by_name, round_up
from kernloom.plan.operands import (
    Load,
    check_map_names,
    fitting_stages,
    given_box,
    instruction_of,
    plan_load,
    resolve_mma,
    swizzle_width,
)
from kernloom.spec.model import Schedule

KEYS = "mma tile stages cluster split_k tensor_maps threads strip pingpong swap defer fast_accumulation"
FP8_TERMS = 128  # the most that an fp8 sum may stay in the tensor cores
_MAX_ACCUMULATORS = {1: 208, 2: 208, 3: 128}  # by warpgroups


@dataclass(frozen=True)
class Phase:
    """One run of the main loop: a left operand times one or more right operands, side by side."""

    sums: list[Sum]
    mma: Mma
    depth: int  # of a stage
    a: Load
    b: list[Load]
    promotes: bool  # each stage's product is added to the total outside the tensor cores
    scale_columns: int  # neighbouring columns that share a block scale

    @property
    def columns(self) -> int:
        return self.b[0].tile.rows

    @property
    def bytes(self) -> int:
        return self.a.tile.bytes + self.b[0].tile.bytes

    @property
    def scaled(self) -> bool:
        return self.sums[0].block > 0


@dataclass(kw_only=True)
class MatmulOption(Option):
    problem: Matmul
    tile: tuple[int, int, int]
    phases: list[Phase]
    epilogue: Epilogue
    stages: int
    stage_bytes: int
    strip: int
    slabs: int  # accumulators of 64 rows in a warpgroup, or of 16 rows in a warp
    warps_across: int = 1
    warpgroups: int = 0
    swap: bool = False
    pingpong: bool = False
    defer: bool = False
    cluster: tuple[int, int] = (1, 1)
    splits: tuple[int, int] = (1, 1)  # the least and the most; the call chooses
    buffers: int = 0  # for staging, in each warp
    scale_bytes: int = 0  # of a stage
    registers: tuple[int, int] | None = None  # for the producer and for each consumer

    @property
    def cluster_size(self) -> int:
        return self.cluster[0] * self.cluster[1]

    @property
    def row_mask(self) -> int:
        """The blocks of a cluster that share tile row 0."""
        return sum(1 << across * self.cluster[0] for across in range(self.cluster[1]))

    @property
    def readers(self) -> int:
        """The warps, in the whole cluster, that hand back a stage."""
        return 4 * (1 if self.pingpong else self.warpgroups) * self.cluster_size

    @property
    def scale_warps(self) -> int:
        """No more than the stages, or one might mistake a barrier's phase."""
        return min(3, self.stages)

    @property
    def pieces(self) -> int:
        """That a slab's results leave in."""
        return self.tile[1] // self.epilogue.piece_columns

    @property
    def expressions(self) -> list[Expr]:
        problem = self.problem
        loads = [load for phase in self.phases for load in (phase.a, *phase.b)]
        values = [e for total in problem.sums for e in (total.depth, total.row_scale, total.column_scale)]
        values += [coordinate for load in loads for coordinate in load.view.coordinates]
        return [*problem.batch, *problem.rows, *problem.columns, *values, *self.epilogue.expressions]

    @property
    def tensors(self) -> list[Tensor]:
        group = [self.problem.group.tensor] if self.problem.group else []
        return by_name([*group, *(access.tensor for access in accesses(*self.expressions))])

    @property
    def instructions(self) -> list[Mma]:
        return [phase.mma for phase in self.phases]

    @property
    def settings(self) -> dict[str, object]:
        flags = {"swap": self.swap, "pingpong": self.pingpong}
        settings: dict[str, object] = {"tile": list(self.tile), **{key: True for key, on in flags.items() if on}}
        if not self.warpgroups:
            return settings | {"mma": self.phases[0].mma.shape}
        return settings | {"defer": self.defer} | ({"cluster": list(self.cluster)} if self.cluster != (1, 1) else {})


def _promotes(total: Sum, schedule: Schedule) -> bool:
    return total.block > 0 or (total.a.dtype in FP8 and not schedule.fast_accumulation)


def natural_depth(problem: Matmul) -> int:
    """The k of a tile whose rows are 128 bytes, if the block scales allow it."""
    depth = 128 // max(total.a.dtype.bytes for total in problem.sums)
    scaled = [total.block for total in problem.sums if total.block]
    return math.gcd(128 if scaled and depth == 64 else depth, *scaled)


def _tile(problem: Matmul, schedule: Schedule, instruction: str) -> tuple[int, int, int]:
    if schedule.tile:
        if len(schedule.tile) != 3:
            raise schedule.refuse("tile", "a matmul's `tile` is [m, n, k]")
        return schedule.tile[0], schedule.tile[1], schedule.tile[2]
    first = problem.sums[0]
    boxes = [given_box(schedule, operand.stored) for operand in (first.a, first.b)]
    (rows, depth), (columns, _) = (
        (box.extents if operand.k_major else (0, box.extents[0])) if box else (0, 0)
        for box, operand in zip(boxes, (first.a, first.b), strict=True)
    )
    heavy = instruction == "mma" or schedule.pingpong or any(_promotes(total, schedule) for total in problem.sums)
    default_columns = max(32, (128 if heavy or rows > 128 else 256) >> (len(problem.sums) - 1).bit_length())
    if schedule.mma and schedule.mma.shape and instruction == "wgmma":
        stacked = len(problem.phases[0])
        width = schedule.mma.shape[1] // stacked if schedule.mma.shape[1] % (8 * stacked) == 0 else schedule.mma.shape[1]
        columns = math.lcm(width, columns or width)
    elif schedule.swap:
        default_columns = 32
    return max(rows, 64) if rows else 128, columns or default_columns, max(depth, natural_depth(problem))


def _scale_columns(total: Sum, problem: Matmul, tile_columns: int) -> int:
    quotients = [e for e in find("floor_divide", total.column_scale) if (e.args[0],) == problem.columns and positive_divisor(e)]
    if replace_nodes(total.column_scale, dict.fromkeys(quotients, make.ZERO)).uses(*problem.columns):
        return 1
    shared = math.gcd(tile_columns, *(e.args[1].value for e in quotients))
    return shared if shared % 8 == 0 else 1


def _phase(sums: list[Sum], problem: Matmul, schedule: Schedule, tile: tuple[int, int, int], cluster: tuple[int, int], target: Target) -> Phase:
    rows, columns, depth = tile
    first, instruction = sums[0], instruction_of(schedule, target.arch)
    promotes, width = _promotes(first, schedule), columns * len(sums)
    if columns % 8:
        raise schedule.refuse("tile", f"the tile's n must be a multiple of 8, not {columns}")
    widest = 8 if instruction == "mma" else 128 if promotes and width > 208 else 256
    step = 8 if first.b.k_major or instruction == "mma" else math.gcd(columns, 64)
    legal = (n for n in range(widest, 0, -step) if native_mma("wgmma", n, first.a.dtype, first.b.dtype).broken_rule() is None)
    default = native_mma(instruction, next((n for n in legal if width % n == 0), 8), first.a.dtype, first.b.dtype)
    mma = resolve_mma(schedule, default, target.arch)
    for axis, extent, unit in (("m", rows, mma.m), ("n", width, mma.n), ("k", depth, mma.k)):
        if extent % unit:
            message = f"the tile's {axis}, {extent}, is not a multiple of the {axis} of {mma.shape}"
            raise schedule.refuse("tile mma", message, f"use {round_up(extent, unit)}, or another `mma`")
    if first.block % depth or (promotes and first.a.dtype in FP8 and depth > FP8_TERMS):
        raise schedule.refuse("tile", f"the tile's k must divide the {first.block or FP8_TERMS} terms between promotions to f32, but is {depth}")
    loads, offset = [], 0
    for operands, lines, sharers in (([first.a], rows, cluster[1]), ([total.b for total in sums], columns, cluster[0])):
        k_major, dtype = operands[0].k_major, operands[0].dtype
        span = (depth if k_major else lines) * dtype.bytes
        layout = OperandTile(dtype, lines * len(operands), depth, k_major, swizzle_width(schedule, [o.stored for o in operands], span))
        if not k_major and offset and mma.n < layout.rows and mma.n % layout.panel_columns and instruction == "wgmma":
            raise schedule.refuse("mma tile", f"the MMA's n must be a multiple of {layout.panel_columns}, the width of a transposed operand's box")
        shape = (lines, depth) if k_major else (depth, lines)
        for number, operand in enumerate(operands):
            at = offset + layout.offset(number * lines, 0)
            loads.append(plan_load(schedule, operand.stored, dtype, layout, at, *shape, sharers))
        offset += round_up(layout.bytes, 1024)
    return Phase(sums, mma, depth, loads[0], loads[1:], promotes, _scale_columns(first, problem, columns))


def _cluster(problem: Matmul, schedule: Schedule) -> tuple[int, int]:
    shape = schedule.cluster_shape() or (1, 1)
    if len(shape) != 2 or shape[0] * shape[1] > MAX_CLUSTER:
        raise schedule.refuse("cluster", f"a matmul's `cluster` is [m, n], with at most {MAX_CLUSTER} blocks")
    if problem.group and shape[0] > 1:
        raise schedule.refuse("cluster", "neighbouring tile rows of a grouped product may differ in their matrix", "use [1, n]")
    return shape[0], shape[1]


def _epilogue(problem: Matmul, schedule: Schedule, piece: int, target: Target, tile_columns: int) -> Epilogue:
    sums = {total.result for total in problem.sums}

    def planned(columns: int) -> Epilogue:
        return plan_epilogue(problem.results, problem.rows, problem.columns, sums, columns, target.facts)

    epilogue = planned(piece)
    for output in epilogue.outputs:
        if given := schedule.tensor_maps.get(output.name):
            box = given_box(schedule, output.view)
            columns = box.extents[1] if box else (given.swizzle or 16) // output.view.tensor.dtype.bytes
            if (box and box.extents[0] != 16) or columns < 8 or tile_columns % columns:
                message = f"each warp stores its own 16 rows, so the box of `{output.name}` is [16, c], where c divides the tile's n"
                raise refuse(given.at, message, "or leave this map out")
            epilogue = planned(columns)
    return epilogue


def plan_tiling(problem: Matmul, schedule: Schedule, target: Target, may_split: bool = False) -> MatmulOption:
    """With `may_split`, the call chooses how many parts to split the sum in."""
    schedule.allow_only(KEYS, "a matmul kernel")
    if schedule.swap and problem.group:
        raise schedule.refuse("swap", "a grouped product cannot be swapped")
    if schedule.fast_accumulation and not any(total.a.dtype in FP8 and not total.block for total in problem.sums):
        raise schedule.refuse("fast_accumulation", "`fast_accumulation` is for fp8 products without block scales")
    problem = problem.swapped() if schedule.swap else problem
    instruction = instruction_of(schedule, target.arch)
    operands = [operand.stored for total in problem.sums for operand in (total.a, total.b)]
    tile, cluster = _tile(problem, schedule, instruction), _cluster(problem, schedule)
    phases = [_phase(sums, problem, schedule, tile, cluster, target) for sums in problem.phases]
    stage_bytes = max(phase.b[0].offset + round_up(phase.b[0].tile.bytes, 1024) for phase in phases)
    option = MatmulOption(
        family="matmul",
        template=f"matmul_{instruction}",
        name="{}_{}x{}x{}".format(instruction, *tile),
        stores=problem.stores,
        problem=problem,
        tile=tile,
        phases=phases,
        epilogue=_epilogue(problem, schedule, 0, target, tile[1]),
        stages=0,
        stage_bytes=stage_bytes,
        strip=schedule.strip or max(1, 2048 // tile[0] // cluster[0]),
        slabs=0,
        swap=bool(schedule.swap),
        cluster=cluster,
    )
    check_map_names(schedule, operands + [output.view for output in option.epilogue.outputs])
    if instruction == "mma":
        _plan_warps(option, schedule, target)
    else:
        _plan_warpgroups(option, schedule, target, may_split)
    marks = {"swap": option.swap, "pingpong": option.pingpong, "defer": option.defer, "cluster{}x{}".format(*cluster): cluster != (1, 1)}
    option.name += "".join(f"_{mark}" for mark, on in marks.items() if on)
    return option


def _plan_warps(option: MatmulOption, schedule: Schedule, target: Target) -> None:
    schedule.allow_only("mma tile stages threads strip swap fast_accumulation", "`instruction: mma`")
    rows, columns, _ = option.tile
    if columns % 16 or any(load.tile.width < 32 for phase in option.phases for load in (phase.a, *phase.b)):
        raise schedule.refuse("tile", f"with `instruction: mma`, the tile's n must be a multiple of 16, not {columns}")
    copies = len(option.problem.sums) + any(phase.promotes for phase in option.phases) * max(len(p.sums) for p in option.phases)
    layouts = [
        (down, across)
        for down in (1, 2, 3, 4, 8)
        for across in (1, 2, 4, 8)
        if rows % (16 * down) == 0 and columns % (16 * across) == 0 and down * across <= 8
        if rows * columns * copies <= 128 * 32 * down * across
        if schedule.thread_count() in (None, 32 * down * across)
    ]
    if not layouts:
        message = f"no layout of up to 8 warps holds a {rows} x {columns} tile in 128 accumulator registers a thread"
        raise schedule.refuse("threads tile", message, "use a smaller tile")
    down, option.warps_across = min(layouts, key=lambda w: (abs(w[0] * w[1] - 4) + 8 * (w[0] * w[1] < 4), rows // w[0] + columns // w[1]))
    option.threads, option.slabs = 32 * down * option.warps_across, rows // down // 16
    option.stages = fitting_stages(schedule, target.arch, option.stage_bytes, 0, 3 if option.stage_bytes > 24 << 10 else 4)
    option.shared.add("stages", option.stages * option.stage_bytes)


def _plan_warpgroups(option: MatmulOption, schedule: Schedule, target: Target, may_split: bool) -> None:
    rows, columns, _ = option.tile
    option.pingpong = bool(schedule.pingpong)
    threads = schedule.thread_count()
    option.warpgroups = threads // 128 - 1 if threads else 2 if option.pingpong or rows % 128 == 0 else 3 if rows == 192 else 1
    sharing = 1 if option.pingpong else option.warpgroups
    if (threads or 0) % 128 or option.warpgroups not in ((2,) if option.pingpong else (1, 2, 3)) or rows % (64 * sharing):
        message = "`threads` is 128 for the producer, and 128 for each of 1 to 3 warpgroups that share the tile's m in multiples of 64"
        raise schedule.refuse("threads", message)
    option.threads, option.slabs = 128 * (option.warpgroups + 1), rows // 64 // sharing
    totals = option.slabs * columns * len(option.problem.sums) // 2
    registers = totals + max(phase.mma.registers * phase.promotes for phase in option.phases)
    limit = _MAX_ACCUMULATORS[option.warpgroups]
    if registers > limit or (option.warpgroups == 3 and any(phase.mma.n > 192 for phase in option.phases)):
        message = f"a {rows} x {columns} tile needs {registers} accumulator registers in each thread, and at most {min(limit, registers - 1)} fit"
        raise schedule.refuse("tile mma", message, "use a smaller tile")
    held = option.slabs * columns * sum(max(2, store.target.dtype.bytes) for store in option.stores) // 8
    promotes = any(phase.promotes for phase in option.phases)
    can_defer = registers + held <= min(limit, 192) and not (option.pingpong or promotes or option.swap or (schedule.split_k or 1) > 1)
    if schedule.defer and not can_defer:
        message = f"`defer` needs {registers + held} registers a thread, of at most 192, and excludes pingpong, swap, split_k and fp8 promotion"
        raise schedule.refuse("defer", message)
    option.defer = can_defer and (registers >= 128 if schedule.defer is None else schedule.defer)
    can_split = option.cluster == (1, 1) and not (option.pingpong or option.defer or option.problem.group)
    if (schedule.split_k or 1) > 1 and (not can_split or (schedule.split_k or 1) > MAX_CLUSTER):
        message = f"the parts of a split sum form a cluster, so `split_k` is at most {MAX_CLUSTER}, and excludes `cluster`, `pingpong` and groups"
        raise schedule.refuse("split_k", message)
    option.splits = (schedule.split_k or 1, schedule.split_k or (MAX_CLUSTER if may_split and can_split else 1))
    option.epilogue = _epilogue(option.problem, schedule, math.gcd(columns, 32 if option.defer else 64), target, columns)
    scaled = [phase for phase in option.phases if phase.scaled]
    option.scale_bytes = max((round_up(F32.bytes * (rows + columns // phase.scale_columns), 16) for phase in scaled), default=0)
    option.registers = {1: None, 2: (56, 224) if scaled and registers <= 192 else (40, 232) if scaled or option.problem.group else (24, 240), 3: (32, 160)}[option.warpgroups]
    _plan_shared_memory(option, schedule, target, partial_bytes=totals * 4 * 128 * option.warpgroups)


def _plan_shared_memory(option: MatmulOption, schedule: Schedule, target: Target, partial_bytes: int) -> None:
    """Stages come first, and what is left goes to staging buffers."""
    piece = option.epilogue.buffer_bytes * 4 * option.warpgroups
    column_bytes = sum(max(4, v.dtype.bytes) for v in option.epilogue.column_values) * option.tile[1] * option.warpgroups
    stage = option.stage_bytes + option.scale_bytes + 16
    option.stages = fitting_stages(schedule, target.arch, stage, piece + column_bytes, 12 if option.swap else 8)
    spare = target.arch.shared_bytes - option.stages * stage - column_bytes
    option.buffers = max(n for n in (1, 2, 4) if n == 1 or n * piece <= min(spare, 32 << 10))
    ring_bytes = option.stages * option.stage_bytes
    if option.splits[1] > 1 and ring_bytes < partial_bytes:
        if option.splits[0] > 1:
            raise schedule.refuse("split_k", f"split sums meet in the stages, which need {partial_bytes:,} bytes of shared memory for it", "use more stages")
        option.splits = (1, 1)
    option.shared = SharedMemory()
    option.shared.add("stages", ring_bytes)
    option.shared.add("staging", option.buffers * piece, 1024)
    option.shared.add("scales", option.stages * option.scale_bytes)
    for variable in option.epilogue.column_values:
        option.shared.add(variable.name, max(4, variable.dtype.bytes) * option.tile[1] * option.warpgroups)
    option.shared.add("barriers", 16 * option.stages)
