"""Shares a matmul's tile among warps, and fits it into registers and shared memory."""

import math
from collections.abc import Iterable

from kernloom.faults import refuse
from kernloom.hardware.architectures import MAX_CLUSTER
from kernloom.language.tree import Tensor
from kernloom.plan.epilogue import Epilogue, plan_epilogue
from kernloom.plan.matmul.match import Matmul
from kernloom.plan.matmul.option import MatmulOption
from kernloom.plan.model import Target
from kernloom.plan.operands import (
    fitting_stages,
    given_box,
)
from kernloom.plan.part import regions_of
from kernloom.plan.sinks.matrix import MatrixSink
from kernloom.plan.sinks.row_fold import FOLDED_COLUMNS
from kernloom.plan.sinks.tma_store import TmaStore
from kernloom.plan.structs import BARRIER, BYTE, WORD, CType, Region, room_for
from kernloom.spec.model import Schedule

_MAX_ACCUMULATORS = {1: 208, 2: 208, 3: 128, 4: 32}  # by warpgroups
_MAX_WITH_EXTRAS = 192  # with deferred results or preloaded tiles; at this many, the code for a split sum would spill


def epilogue_for(problem: Matmul, schedule: Schedule, piece: int, target: Target, tile_columns: int) -> Epilogue:
    sums = {total.result for total in problem.sums}

    may_transpose = piece > 0 and tile_columns > 32 and not problem.group  # a narrow tile leaves sooner from registers

    def planned(columns: int) -> Epilogue:
        sides, is_matrix = (problem.rows, problem.columns), not problem.has_grouped_columns
        return plan_epilogue(problem.results, *sides, sums, columns, target.facts, may_transpose, is_matrix)

    epilogue = planned(piece)
    for sink in epilogue.sinks:
        if isinstance(sink, MatrixSink) and (given := schedule.tensor_maps.get(sink.target.name)):
            box = given_box(schedule, sink.view)
            columns = box.extents[1] if box else (given.swizzle or 16) // sink.target.dtype.bytes
            transposed = isinstance(sink, TmaStore) and sink.transposed
            if transposed or (box and box.extents[0] != 16) or columns < 8 or tile_columns % columns:
                message = (
                    f"each warp stores its own 16 rows, so the box of `{sink.target.name}` is [16, c],"
                    " where c divides the tile's n"
                )
                raise refuse(given.at, message, "or leave this map out")
            epilogue = planned(columns)
    return epilogue


def plan_warps(option: MatmulOption, schedule: Schedule, target: Target) -> None:
    schedule.allow_only("mma tile stages threads strip swap fast_accumulation", "`instruction: mma`")
    rows, columns, _ = option.tile
    if columns % 16 or any(feed.tile.width < 32 for phase in option.phases for feed in (phase.a, *phase.b)):
        raise schedule.refuse("tile", f"with `instruction: mma`, the tile's n must be a multiple of 16, not {columns}")
    copies = len(option.problem.accumulators) + any(phase.promotes for phase in option.phases) * max(
        len(p.sums) for p in option.phases
    )
    layouts = [
        (down, across)
        for down in (1, 2, 3, 4, 8)
        for across in (1, 2, 4, 8)
        if rows % (16 * down) == 0 and columns % (16 * across) == 0 and down * across <= 8
        if not option.problem.folds or columns % (FOLDED_COLUMNS * across) == 0
        if rows * columns * copies <= 128 * 32 * down * across
        if schedule.thread_count() in (None, 32 * down * across)
    ]
    if not layouts:
        message = f"no layout of up to 8 warps holds a {rows} x {columns} tile in 128 accumulator registers a thread"
        raise schedule.refuse("threads tile", message, "use a smaller tile")
    down, option.warps_across = min(
        layouts, key=lambda w: (abs(w[0] * w[1] - 4) + 8 * (w[0] * w[1] < 4), rows // w[0] + columns // w[1])
    )
    option.threads, option.slabs = 32 * down * option.warps_across, rows // down // 16
    regions, wanted = regions_of(option.feeds_and_sinks), 3 if option.stage_bytes > 24 << 10 else 4
    option.stages = fitting_stages(schedule, target.arch, option.stage_bytes, room_for(regions), wanted)
    option.shared.add("stages", BYTE, option.stages, option.stage_bytes, alignment=1024)
    option.shared.extend(regions)


def plan_warpgroups(option: MatmulOption, schedule: Schedule, target: Target, may_split: bool) -> None:
    rows, columns, _ = option.tile
    option.pingpong = bool(schedule.pingpong)
    threads = schedule.thread_count()
    option.warpgroups = (
        threads // 128 - 1 if threads else 2 if option.pingpong or rows % 128 == 0 else 3 if rows == 192 else 1
    )
    sharing = 1 if option.pingpong else option.warpgroups
    if (
        (threads or 0) % 128
        or option.warpgroups not in ((2,) if option.pingpong else (1, 2, 3, 4))
        or rows % (64 * sharing)
    ):
        message = (
            "`threads` is 128 for the producer, and 128 for each of 1 to 4 warpgroups that share the tile's m in"
            " multiples of 64"
        )
        raise schedule.refuse("threads", message)
    option.threads, option.slabs = 128 * (option.warpgroups + 1), rows // 64 // sharing
    totals = option.slabs * columns * sum(total.result.dtype.bytes for total in option.problem.accumulators) // 8
    registers = totals + max(phase.mma.registers * phase.promotes for phase in option.phases)
    limit = _MAX_ACCUMULATORS[option.warpgroups]
    if registers > limit or (option.warpgroups == 3 and any(phase.mma.n > 192 for phase in option.phases)):
        message = (
            f"a {rows} x {columns} tile needs {registers} accumulator registers in each thread,"
            f" and at most {min(limit, registers - 1)} fit"
        )
        raise schedule.refuse("tile mma", message, "use a smaller tile")
    spare = min(limit, _MAX_WITH_EXTRAS) - registers
    held = _plan_defer(option, schedule, registers, spare)
    piece = math.gcd(columns, 32 if option.defer or option.loads_pieces else 64)
    option.epilogue = epilogue_for(option.problem, schedule, piece, target, columns)
    loaded = _plan_preload(option, schedule, spare)
    _plan_splits(option, schedule, may_split and registers + max(held, loaded) < _MAX_WITH_EXTRAS)
    option.registers = _register_budgets(option, registers)
    _plan_shared_memory(option, schedule, target, warp_bytes=totals * 4 * 32)


def _register_budgets(option: MatmulOption, accumulators: int) -> tuple[int, int] | None:
    """Of a thread that feeds, and of one that multiplies."""
    helped = option.has_turns or option.has_team
    if option.warpgroups in (1, 4):
        return None
    if option.warpgroups == 3:
        return (32, 160) if accumulators > 32 or not helped else None
    if any(phase.a.helpers for phase in option.phases):  # a spare warp holds many values, and their addresses
        return (136, 184) if accumulators <= 64 else (88, 208)
    if option.has_team and accumulators <= 128 and not option.defer:  # a lane holds the addresses of its rows
        return 88, 208
    return (56, 224) if helped and accumulators <= 192 else (40, 232) if helped or option.problem.group else (24, 240)


def _registers_for(option: MatmulOption, tensors: Iterable[Tensor]) -> int:
    """That a thread needs for its part of a tile of each."""
    return option.slabs * option.tile[1] * sum(max(2, tensor.dtype.bytes) for tensor in tensors) // 8


def _plan_defer(option: MatmulOption, schedule: Schedule, registers: int, spare: int) -> int:
    """Returns the registers that it takes."""
    held = _registers_for(option, (store.target for store in option.stores))
    waits = any(phase.promotes or phase.a_in_registers for phase in option.phases)  # for each stage's MMAs
    can_defer = held <= spare and not (option.pingpong or waits or (schedule.split_k or 1) > 1)
    if schedule.defer and not can_defer:
        message = (
            f"`defer` needs {registers + held} registers a thread, of at most {registers + spare}, and excludes"
            " pingpong, split_k and fp8 promotion"
        )
        raise schedule.refuse("defer", message)
    pays = registers >= 128 or (registers >= 80 and option.warpgroups == 2 and 2 * held <= registers)
    pays &= not any(store.scatters for store in option.stores)  # they leave as soon as they are worked out
    pays &= not option.has_team  # which needs the registers more
    option.defer = can_defer and (pays if schedule.defer is None else schedule.defer)
    return held * option.defer


def _plan_preload(option: MatmulOption, schedule: Schedule, spare: int) -> int:
    """Returns the registers that it takes."""
    loaded = _registers_for(option, (view.tensor for view in option.epilogue.tiles.values()))
    is_tight = option.warpgroups == 3 or (schedule.split_k or 1) > 1
    option.preloads = 0 < loaded <= spare - 16 * is_tight and not option.pingpong
    return loaded * option.preloads


def _plan_splits(option: MatmulOption, schedule: Schedule, may_split: bool) -> None:
    can_split = option.cluster == (1, 1) and not (option.pingpong or option.problem.group or option.problem.limits)
    if (schedule.split_k or 1) > 1 and (not can_split or (schedule.split_k or 1) > MAX_CLUSTER):
        message = (
            f"the parts of a split sum form a cluster, so `split_k` is at most {MAX_CLUSTER}, and excludes `cluster`,"
            " `pingpong`, groups and ranges from data"
        )
        raise schedule.refuse("split_k", message)
    option.splits = (schedule.split_k or 1, schedule.split_k or (MAX_CLUSTER if may_split and can_split else 1))


def _fit_splits(option: MatmulOption, schedule: Schedule, ring_bytes: int, warp_bytes: int) -> None:
    """A block finishes some of the warps' rows, and receives every other block's part of them in its stages."""
    least, most = option.splits
    for parts in range(least, most + 1):
        needed = -(-4 * option.warpgroups // parts) * (parts - 1) * warp_bytes
        if needed > ring_bytes:
            if parts == least:
                message = f"split sums meet in the stages, which need {needed:,} bytes of shared memory for it"
                raise schedule.refuse("split_k", message, "use more stages")
            option.splits = (least, parts - 1)
            return


def _plan_shared_memory(option: MatmulOption, schedule: Schedule, target: Target, warp_bytes: int) -> None:
    """Stages come first, and what is left goes to staging buffers."""
    piece = option.epilogue.buffer_bytes * 4 * option.warpgroups
    columns = [
        Region(v.name, CType.of(v.dtype) if v.dtype.bytes >= 4 else WORD, (option.warpgroups, option.tile[1]))
        for v in option.epilogue.column_values
    ]
    regions = regions_of(option.feeds_and_sinks)
    inboxes = 4 * option.warpgroups * (option.splits[1] > 1)
    stage = option.stage_bytes + option.scale_bytes + 2 * BARRIER.bytes
    fixed = sum(region.bytes for region in columns) + inboxes * BARRIER.bytes + room_for(regions)
    # Block scales leave no registers to defer a wide tile's stores, so it trades a stage for staging them all at once.
    wanted = 12 if option.swap else 3 if option.scale_bytes and stage > 48 << 10 else 8
    option.stages = fitting_stages(schedule, target.arch, stage, piece + fixed, wanted)
    spare = target.arch.shared_bytes - option.stages * stage - fixed
    option.buffers = max(n for n in (1, 2, 3, 4) if n == 1 or n * piece <= spare)
    ring_bytes = option.stages * option.stage_bytes
    _fit_splits(option, schedule, ring_bytes, warp_bytes)
    shared = option.shared
    shared.add("stages", BYTE, option.stages, option.stage_bytes, alignment=1024)
    shared.add("staging", BYTE, 4 * option.warpgroups, option.buffers, option.epilogue.buffer_bytes, alignment=1024)
    shared.add("scales", BYTE, option.stages, option.scale_bytes)
    shared.extend(columns)
    shared.add("barriers", BARRIER, 2, option.stages)
    shared.add("inbox_barriers", BARRIER, inboxes)
    shared.extend(regions)
