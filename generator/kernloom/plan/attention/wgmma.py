"""Attention on wgmma and TMA."""

import math
from dataclasses import dataclass, replace

from kernloom.hardware.descriptor import OperandTile
from kernloom.hardware.dtypes import F16
from kernloom.hardware.mma import native_mma
from kernloom.language import make
from kernloom.language.tree import Expr, Tensor, accesses, replace_nodes
from kernloom.plan.attention import match as attention
from kernloom.plan.attention.match import Attention
from kernloom.plan.attention.option import (
    AttentionOption,
    operands_of,
    tile_feed,
    tile_of,
    view_in_place,
    view_of_a_copy,
)
from kernloom.plan.attention.score_tiles import bytes_for_a_score, score_tiles, tiled_reads
from kernloom.plan.epilogue import Epilogue, plain_sinks, plan_epilogue
from kernloom.plan.feeds.tile import TileFeed
from kernloom.plan.model import Misfit, Target
from kernloom.plan.operands import (
    check_map_names,
    fitting_stages,
    resolve_mma,
    swizzle_width,
)
from kernloom.plan.option import Step, by_name
from kernloom.plan.part import Part, regions_of
from kernloom.plan.structs import BARRIER, BYTE, COUNTER, QUERY_TILES, Parameter, Settings, room_for, round_up
from kernloom.spec.model import Schedule

PLAN_HEADER_BYTES = 96  # the size of PlanHeader in attention.cuh


@dataclass(kw_only=True)
class WgmmaAttention(AttentionOption):
    feeds: dict[str, TileFeed]  # q, k and v
    scored: dict[Expr, TileFeed]  # what the scores read, by its variable
    key_stage_bytes: int  # with those
    epilogue: Epilogue
    warpgroups: int
    query_stages: int
    plan_stages: int
    buffers: int
    plan_bytes: int
    registers: tuple[int, int] | None
    ahead: int  # exponentials of each thread that run under the previous block's product with the values
    first_ahead: int  # the same in a tile's first block
    tests_guess_early: bool  # on the first weight, so that a block which must be redone skips the others
    follows_growth: bool  # after a wrong guess, blocks take their maximum for as long as it rises steeply
    guess_limit: float  # a block is redone with a true maximum if its weights sum past this; 0 never guesses
    claims_ahead: int = 2  # blocks before a tile's last. Planning the next takes about that long

    @property
    def granule(self) -> int:
        """A block of keys starts at a multiple of this. TMA starts a row only on 16 bytes."""
        return max([*(feed.granule for feed in self.feeds.values()), *(16 for _ in self.scored)])

    @property
    def all_feeds(self) -> list[TileFeed]:
        return [*self.feeds.values(), *self.scored.values()]

    @property
    def is_paged(self) -> bool:
        return any(feed.request.pages for feed in self.feeds.values())

    @property
    def feeds_and_sinks(self) -> list[Part]:
        return [*self.all_feeds, *self.epilogue.sinks, *self.row_sinks]

    @property
    def settings(self) -> Settings:
        return {"plan_bytes": self.plan_bytes, **self.epilogue.settings(self.buffers), **super().settings}

    @property
    def own_parameters(self) -> list[Parameter]:
        fed = [parameter for feed in self.all_feeds for parameter in feed.parameters]
        counter = [Parameter("counter", COUNTER, "of the tiles that have been claimed")] * self.problem.mask_moves
        by_rows = [parameter for sink in self.row_sinks for parameter in sink.parameters]
        return [*fed, Parameter("order", QUERY_TILES), *counter, *self.epilogue.parameters, *by_rows]

    @property
    def expressions(self) -> list[Expr]:
        fed = [expr for feed in self.all_feeds for expr in feed.expressions]
        return [*self.common_expressions, *fed, *self.epilogue.expressions]

    @property
    def tensors(self) -> list[Tensor]:
        written = [tensor for part in self.feeds_and_sinks for tensor in part.written]
        return by_name([access.tensor for access in accesses(*self.expressions)] + written)


def plan_wgmma(
    problem: Attention, schedule: Schedule, target: Target, copies_pages: bool = False, is_short: bool = False
) -> WgmmaAttention:
    """With `is_short`, a tile has so few blocks that several tiles must be under way."""
    schedule.allow_only("mma tile stages tensor_maps threads", "attention on wgmma")
    tiles_scores = not (schedule.tile or schedule.mma or schedule.stages or schedule.threads)  # or they may not fit
    head, channels = problem.depth.extent.integer, problem.channel.extent.integer
    plain = problem.score is attention.DOT and problem.also_seen is problem.seen_if_cut is make.TRUE
    tiled = tiled_reads(problem, target) if tiles_scores and max(head, channels) <= 128 else {}
    gathered = (each for each in accesses(problem.score, problem.also_seen) if each not in tiled)
    gathers_scores = any(access.uses(problem.key) for access in gathered)
    is_crowded = tiled and (max(head, channels) > 64 or bytes_for_a_score(tiled) > 2)
    default_keys = 64 if max(head, channels) > 128 or gathers_scores or is_crowded else 128
    if schedule.mma and schedule.mma.shape:
        default_keys = schedule.mma.shape[1]
    threads = schedule.thread_count()
    queries, keys = tile_of(
        schedule,
        threads // 2 - 64 if threads else 192 if channels <= 64 and plain and default_keys <= 128 else 128,
        default_keys,
    )
    if queries not in (64, 128, 192) or keys % 16 or keys > 256 or threads not in (None, 2 * queries + 128):
        message = (
            "on wgmma, a tile has 64, 128 or 192 queries, each 64 with 128 threads beside the producer's,"
            " and 16 to 256 keys in steps of 16"
        )
        raise schedule.refuse("tile threads mma", message)
    score_mma = resolve_mma(schedule, native_mma("wgmma", keys, problem.dtype, problem.dtype), target.arch)
    if score_mma.n != keys:
        raise schedule.refuse("tile", f"the tile's {keys} keys must be the n of {score_mma.shape}")
    warpgroups, registers = queries // 64, (3 * keys + 2 * channels) // 4
    if registers > (limit := 136 if warpgroups == 3 else 200):
        message = (
            f"{keys} keys at head size {channels} need {registers} accumulator registers a thread,"
            f" and at most {limit} fit"
        )
        raise schedule.refuse("tile mma", message, "use fewer keys, or fewer queries")
    prelude: list[Step] = []
    feeds = {}
    for role, _, line, column in operands_of(problem):
        found = view_in_place(problem, role, line, column, target)
        if found is None or (found[1] and (copies_pages or schedule.tensor_maps)):
            found = view_of_a_copy(problem, role, line, column, prelude, target), None
        if len(problem.batch) > 3:
            raise Misfit("TMA takes a query axis and at most 3 batch axes")
        view, pages = found
        rows, columns = queries if role == "q" else keys, round_up(column.extent.integer, 64)
        width = swizzle_width(schedule, [view], 2 * columns)
        tile = OperandTile(problem.dtype, *((columns, rows, False) if role == "v" else (rows, columns, True)), width)
        feeds[role] = tile_feed(role, view, pages, tile, schedule)
    scored = score_tiles(problem, tiled, queries, keys, feeds["k"].stage_bytes)
    names = dict(zip(tiled, scored, strict=True))
    problem = replace(
        problem, score=replace_nodes(problem.score, names), also_seen=replace_nodes(problem.also_seen, names)
    )
    key_bytes = sum(feed.stage_bytes for feed in (feeds["k"], *scored.values()))
    check_map_names(schedule, [feed.view for feed in feeds.values()])
    epilogue = plan_epilogue(
        problem.element_results, (problem.query,), (problem.channel,), None, math.gcd(channels, 64), target.facts
    )
    plan_bytes = PLAN_HEADER_BYTES + 4 * queries * (1 + bool(problem.keys.low))
    row_sinks = plain_sinks("row_out", problem.row_results)
    regions = regions_of([*feeds.values(), *epilogue.sinks, *row_sinks])
    query_bytes, piece = feeds["q"].stage_bytes, epilogue.buffer_bytes * 4 * warpgroups
    plan_stages = 4 if is_short else 2
    fixed = plan_stages * (plan_bytes + 4 * BARRIER.bytes) + 5 * BARRIER.bytes + room_for(regions)
    stage = key_bytes + feeds["v"].stage_bytes + 4 * BARRIER.bytes
    stages = fitting_stages(schedule, target.arch, stage, query_bytes + piece + fixed, 4 if scored or is_short else 2)
    spare = target.arch.shared_bytes - stages * stage - fixed
    query_stages = max(1, min(plan_stages, (spare - piece) // query_bytes))
    buffers = 2 if query_stages * query_bytes + 2 * piece <= spare else 1
    if problem.mask_moves and query_stages * query_bytes + buffers * piece + 2 * plan_bytes <= spare:
        plan_stages += 1  # a short tile ends before the next is planned
    registers += keys * bytes_for_a_score(tiled) // 8
    guesses = not gathers_scores and registers <= (128 if warpgroups == 3 else 176)
    ahead = (8 if warpgroups == 3 else keys // 4) * guesses
    # Beside a score function, more work before the wait for the values costs about 4%.
    hurries = guesses and warpgroups < 3 and problem.score is attention.DOT
    option = WgmmaAttention(
        family="attention",
        template="attention/wgmma",
        name=f"attention_wgmma_{queries}x{keys}",
        needs=make.conjunction(feed.needs for feed in feeds.values()),
        prelude=prelude,
        stores=problem.stores,
        threads=128 * (warpgroups + 1),
        problem=problem,
        tile=(queries, keys),
        stages=stages,
        score_mma=score_mma,
        value_mma=native_mma("wgmma", channels, problem.dtype, problem.dtype),
        row_sinks=row_sinks,
        feeds=feeds,
        scored=scored,
        key_stage_bytes=key_bytes,
        epilogue=epilogue,
        warpgroups=warpgroups,
        query_stages=query_stages,
        plan_stages=plan_stages,
        buffers=buffers,
        plan_bytes=plan_bytes,
        registers={
            1: None,
            2: (56, 224) if problem.sequence_ends or any(f.request.pages for f in feeds.values()) else (40, 232),
            3: (32, 160),
        }[warpgroups],
        ahead=ahead,
        first_ahead=0 if warpgroups == 3 else keys // 2 if hurries else ahead,
        tests_guess_early=hurries,
        follows_growth=hurries,
        guess_limit=(2.0**15 if problem.dtype is F16 else 2.0**64) * guesses,
    )
    rings = {"q": query_stages, "k": stages, "v": stages}
    for role, count in rings.items():
        option.shared.add(role, BYTE, count, key_bytes if role == "k" else feeds[role].stage_bytes, alignment=1024)
    option.shared.add("staging", BYTE, 4 * warpgroups, buffers, epilogue.buffer_bytes, alignment=1024)
    option.shared.add("plans", BYTE, plan_stages, plan_bytes)
    for name, count in (rings | {"plan": plan_stages}).items():
        option.shared.add(f"{name}_barriers", BARRIER, 2, count, alignment=8)
    option.shared.add("request_barrier", BARRIER, alignment=8)
    option.shared.add("edge_barrier", BARRIER, int(option.is_paged), alignment=8)
    option.shared.extend(regions)
    return option
