"""Derives a matmul's tile, instructions and loads from its schedule, or refuses with the rule that it breaks."""

import math
from dataclasses import replace

from kernloom.hardware.architectures import MAX_CLUSTER
from kernloom.hardware.descriptor import OperandTile
from kernloom.hardware.mma import FP8, native_mma
from kernloom.language import make
from kernloom.language.kinds import Form
from kernloom.plan.feeds.feed import Issuer, Source
from kernloom.plan.feeds.scales import ScaleFeed, ScaleRequest
from kernloom.plan.feeds.table import choose_feed
from kernloom.plan.feeds.tile import Overhang, TileFeed, TileRequest
from kernloom.plan.matmul.match import Matmul, Operand, Sum
from kernloom.plan.matmul.option import MatmulOption, Phase
from kernloom.plan.matmul.resources import epilogue_for, plan_warpgroups, plan_warps
from kernloom.plan.model import Target
from kernloom.plan.operands import (
    check_map_names,
    given_box,
    instruction_of,
    resolve_mma,
    swizzle_width,
)
from kernloom.plan.sinks.matrix import MatrixSink
from kernloom.plan.sinks.row_fold import FOLDED_COLUMNS
from kernloom.plan.structs import round_up
from kernloom.spec.model import MmaShape, Schedule, Text

KEYS = "mma tile stages cluster split_k tensor_maps threads strip pingpong swap defer fast_accumulation"
FP8_TERMS = 128  # the most that an fp8 sum may stay in the tensor cores
_ISSUERS = {"wgmma": (Issuer.THREAD, Issuer.WARP, Issuer.WARPS), "mma": (Issuer.BLOCK,)}


def on_warps(tile: tuple[int, int, int], warps: int) -> Schedule:
    """For mma.sync, on any architecture."""
    at = Schedule().at
    return Schedule(tile=tile, mma=MmaShape(None, "mma", None, None, None, None, at), threads=Text(str(32 * warps), at))


def _promotes(total: Sum, schedule: Schedule) -> bool:
    is_short = total.depth.op is Form.CONST and total.depth.integer <= FP8_TERMS
    return total.block > 0 or total.widens or (total.a.dtype in FP8 and not (schedule.fast_accumulation or is_short))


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
        width = (
            schedule.mma.shape[1] // stacked if schedule.mma.shape[1] % (8 * stacked) == 0 else schedule.mma.shape[1]
        )
        columns = math.lcm(width, columns or width)
    elif schedule.swap:
        default_columns = 32
    return max(rows, 64) if rows else 128, columns or default_columns, max(depth, natural_depth(problem))


def _scales(total: Sum, problem: Matmul, suffix: str, tile: tuple[int, int, int], instruction: str) -> ScaleFeed | None:
    if not total.block:
        return None
    request = ScaleRequest(
        name=f"scales{suffix}",
        issuers=_ISSUERS[instruction],
        rows=problem.rows,
        columns=problem.columns,
        row_scale=total.row_scale,
        column_scale=total.column_scale,
        block=total.block,
        terms=total.depth,
        tile=tile[:2],
    )
    return choose_feed(ScaleFeed, request)


def _operand_feeds(operands: list[Operand], first: TileRequest) -> list[TileFeed]:
    """Of operands that lie side by side in the tile of `first`."""
    feeds = []
    for number, operand in enumerate(operands):
        name = f"{first.name}_{number}" if len(operands) > 1 else first.name
        start = first.start + first.tile.offset(number * first.lines, 0)
        feeds.append(
            choose_feed(TileFeed, replace(first, name=name, view=operand.stored, gather=operand.gather, start=start))
        )
    return feeds


def _layout(operands: list[Operand], lines: int, depth: int, schedule: Schedule) -> OperandTile:
    k_major, dtype = operands[0].k_major, operands[0].dtype
    span = (depth if k_major else lines) * dtype.bytes
    width = swizzle_width(schedule, [operand.stored for operand in operands], span)
    return OperandTile(dtype, lines * len(operands), depth, k_major, width)


def _phase(
    suffix: str,
    sums: list[Sum],
    problem: Matmul,
    schedule: Schedule,
    tile: tuple[int, int, int],
    cluster: tuple[int, int],
    target: Target,
) -> Phase:
    rows, columns, depth = tile
    first, instruction = sums[0], instruction_of(schedule, target.arch)
    promotes, width = _promotes(first, schedule), columns * len(sums)
    if columns % 8:
        raise schedule.refuse("tile", f"the tile's n must be a multiple of 8, not {columns}")
    widest = 8 if instruction == "mma" else 128 if promotes and width > 208 else 256
    step = 8 if first.b.k_major or instruction == "mma" else math.gcd(columns, 64)
    legal = (
        n for n in range(widest, 0, -step) if native_mma("wgmma", n, first.a.dtype, first.b.dtype).broken_rule() is None
    )
    default = native_mma(instruction, next((n for n in legal if width % n == 0), 8), first.a.dtype, first.b.dtype)
    mma = resolve_mma(schedule, default, target.arch)
    for axis, extent, unit in (("m", rows, mma.m), ("n", width, mma.n), ("k", depth, mma.k)):
        if extent % unit:
            message = f"the tile's {axis}, {extent}, is not a multiple of the {axis} of {mma.shape}"
            raise schedule.refuse("tile mma", message, f"use {round_up(extent, unit)}, or another `mma`")
    if first.block % depth or (promotes and first.a.dtype in FP8 and depth > FP8_TERMS):
        raise schedule.refuse(
            "tile",
            f"the tile's k must divide the {first.block or FP8_TERMS} terms between promotions to f32, but is {depth}",
        )
    left = TileRequest(
        name=f"a{suffix}",
        issuers=_ISSUERS[instruction],
        sources=(Source.SHARED, Source.REGISTERS),
        view=first.a.stored,
        tile=_layout([first.a], rows, depth, schedule),
        lines=rows,
        schedule=schedule,
        sharers=cluster[1],
        overhang=Overhang.PAST_GROUP if first.a.starts_anywhere else Overhang.PAST_TENSOR,
        conversion=first.a.conversion,
        gather=first.a.gather,
    )
    a = choose_feed(TileFeed, left)
    operands = [total.b for total in sums]
    layout = _layout(operands, columns, depth, schedule)
    if not layout.k_major and mma.n < layout.rows and mma.n % layout.panel_columns and instruction == "wgmma":
        raise schedule.refuse(
            "mma tile",
            f"the MMA's n must be a multiple of {layout.panel_columns}, the width of a transposed operand's box",
        )
    right = replace(
        left,
        name=f"b{suffix}",
        sources=(Source.SHARED,) if instruction == "wgmma" else left.sources,
        tile=layout,
        lines=columns,
        start=round_up(a.stage_bytes, 1024),
        sharers=cluster[0],
        overhang=Overhang.PAST_GROUP if first.b.starts_anywhere else Overhang.PAST_TENSOR,
        conversion=None,
    )
    b = _operand_feeds(operands, right)
    stage_bytes = right.start + round_up(sum(feed.stage_bytes for feed in b), 1024)
    scales = _scales(first, problem, suffix, tile, instruction)
    return Phase(suffix, sums, mma, depth, stage_bytes, a, b, scales, promotes)


def _cluster(problem: Matmul, schedule: Schedule) -> tuple[int, int]:
    shape = schedule.cluster_shape() or (1, 1)
    if len(shape) != 2 or shape[0] * shape[1] > MAX_CLUSTER:
        raise schedule.refuse("cluster", f"a matmul's `cluster` is [m, n], with at most {MAX_CLUSTER} blocks")
    if problem.group and shape[0] > 1:
        raise schedule.refuse(
            "cluster", "neighbouring tile rows of a grouped product may differ in their matrix", "use [1, n]"
        )
    return shape[0], shape[1]


def plan_tiling(problem: Matmul, schedule: Schedule, target: Target, may_split: bool = False) -> MatmulOption:
    """With `may_split`, the call chooses how many parts to split the sum in."""
    schedule.allow_only(KEYS, "a matmul kernel")
    if schedule.swap and problem.group and not problem.is_converted:
        raise schedule.refuse("swap", "a grouped product cannot be swapped")
    if schedule.pingpong and problem.limits:
        raise schedule.refuse("pingpong", "the tiles of a sum over a range from data differ too much to take turns")
    if schedule.fast_accumulation and not any(total.a.dtype in FP8 and not total.block for total in problem.sums):
        raise schedule.refuse("fast_accumulation", "`fast_accumulation` is for fp8 products without block scales")
    problem = problem.swapped() if schedule.swap else problem
    instruction = instruction_of(schedule, target.arch)
    operands = [operand.stored for total in problem.sums for operand in (total.a, total.b)]
    tile, cluster = _tile(problem, schedule, instruction), _cluster(problem, schedule)
    if problem.folds and (schedule.swap or tile[1] % FOLDED_COLUMNS):
        message = f"its epilogue reduces {FOLDED_COLUMNS} columns at a time, so the tile's n is a multiple of that"
        raise schedule.refuse("swap tile", f"{message}, and it is not swapped")
    size = problem.reduced_size
    if size and (size.op is not Form.CONST or schedule.swap or instruction == "mma" or tile[1] % size.integer):
        raise schedule.refuse("swap tile mma", "its epilogue reduces groups of columns, which a warp must hold whole")
    phases = [
        _phase(str(number) if len(problem.phases) > 1 else "", sums, problem, schedule, tile, cluster, target)
        for number, sums in enumerate(problem.phases)
    ]
    option = MatmulOption(
        family="matmul",
        template=f"matmul/{instruction}",
        name="{}_{}x{}x{}".format(instruction, *tile),
        needs=make.conjunction([problem.needs, *(feed.needs for phase in phases for feed in phase.feeds)]),
        stores=problem.stores,
        problem=problem,
        tile=tile,
        phases=phases,
        epilogue=epilogue_for(problem, schedule, 0, target, tile[1]),
        stages=0,
        strip=schedule.strip or (max(1, 2048 // tile[0]) if instruction == "mma" else None),
        slabs=0,
        swap=bool(schedule.swap),
        cluster=cluster,
    )
    check_map_names(schedule, operands + [sink.view for sink in option.epilogue.sinks if isinstance(sink, MatrixSink)])
    if instruction == "mma":
        plan_warps(option, schedule, target)
    else:
        plan_warpgroups(option, schedule, target, may_split)
    marks = {
        "swap": option.swap,
        "pingpong": option.pingpong,
        "defer": option.defer,
        "long": any(total.widens for total in problem.sums),
        "cluster{}x{}".format(*cluster): cluster != (1, 1),
    }
    option.name += "".join(f"_{mark}" for mark, on in marks.items() if on)
    return option
