"""Attention on wgmma for few queries. A tile's rows are queries with all the heads that share their keys."""

from dataclasses import dataclass, replace

from kernloom.hardware.descriptor import OperandTile
from kernloom.hardware.mma import native_mma
from kernloom.language import make
from kernloom.language.tree import Expr, accesses, replace_nodes
from kernloom.plan.attention.match import Attention
from kernloom.plan.attention.mma import RowsAttention, rows_feed
from kernloom.plan.attention.option import tile_feed, view_in_place, view_of_a_copy
from kernloom.plan.epilogue import Epilogue, plain_sinks
from kernloom.plan.feeds.rows import RowsFeed
from kernloom.plan.feeds.tile import TileFeed, layout_of
from kernloom.plan.model import Misfit, Target
from kernloom.plan.option import Step
from kernloom.plan.part import Part, regions_of
from kernloom.plan.structs import BARRIER, BYTE, INT, WORD, Settings, round_up
from kernloom.plan.views import Pages, View
from kernloom.spec.model import Schedule

_PANEL, _WIDTH = 64, 128
_MOST_STAGES, _MOST_ACCUMULATORS = 4, 200
_SPARE_BYTES = 512  # of shared memory, for barriers


@dataclass(kw_only=True)
class PackedAttention(RowsAttention):
    queries: RowsFeed  # for the address of each row
    query_tile: OperandTile
    feeds: dict[str, TileFeed]  # k, and v unless the values are the keys' first columns

    @property
    def values_feed(self) -> TileFeed:
        return self.feeds.get("v", self.feeds["k"])

    @property
    def stage_bytes(self) -> int:
        return sum(feed.stage_bytes for feed in self.feeds.values())

    @property
    def granule(self) -> int:
        """A block of keys starts at a multiple of this."""
        return max(feed.granule for feed in self.feeds.values())

    @property
    def feeds_and_sinks(self) -> list[Part]:
        return [self.queries, *self.feeds.values(), *self.epilogue.sinks, *self.row_sinks]

    @property
    def settings(self) -> Settings:
        """The product with the values reads their tile turned."""
        tile = self.values_feed.tile
        turned = replace(tile, rows=tile.depth, depth=tile.rows, k_major=False)
        return {"Queries": layout_of(self.query_tile), "Values": layout_of(turned), **super().settings}

    @property
    def expressions(self) -> list[Expr]:
        return [*super().expressions, *filter(None, [self.problem.request])]


def _views(
    problem: Attention, copies_pages: bool, prelude: list[Step], target: Target
) -> dict[str, tuple[View, Pages | None]]:
    """Only heads that no other kernel takes are worth a copy."""
    columns = {"k": problem.depth, "v": problem.channel}
    is_shorter = problem.channel.extent.integer <= problem.depth.extent.integer
    if is_shorter and replace_nodes(problem.v, {problem.channel: problem.depth}) is problem.k:
        del columns["v"]
    views = {}
    for role, column in columns.items():
        found = None if copies_pages else view_in_place(problem, role, problem.key, column, target)
        if found is None and (problem.request or not problem.is_wide):
            raise Misfit("TMA cannot read its keys and values in place")
        views[role] = found or (view_of_a_copy(problem, role, problem.key, column, prelude, target), None)
    return views


def _handed_bytes(problem: Attention, keys: int) -> int:
    """Of `HandedWeights` in attention.cuh."""
    return 128 * (keys + 16) * problem.is_wide


def plan_packed(problem: Attention, target: Target, copies_pages: bool = False) -> PackedAttention:
    """Two warpgroups take 64 rows each; or, if the heads are wide, half of the channels, and one the scores."""
    prelude: list[Step] = []
    views = _views(problem, copies_pages, prelude, target)
    depth, channels = problem.depth.extent.integer, problem.channel.extent.integer
    rows, own_channels = (64, channels // 2) if problem.is_wide else (128, channels)
    columns = {role: round_up(size, _PANEL) for role, size in (("k", depth), ("v", channels)) if role in views}
    query_tile = OperandTile(problem.dtype, rows, columns["k"], True, _WIDTH)
    room, key_bytes = target.arch.shared_bytes - query_tile.bytes - 8 * rows - _SPARE_BYTES, 2 * sum(columns.values())
    gathers = any(access.uses(problem.key) for access in accesses(problem.score, problem.also_seen))
    keys = next(
        count
        for count in (128, 64, 32)[gathers:]
        if 2 * count * key_bytes + _handed_bytes(problem, count) <= room
        and own_channels // 2 + 3 * count // 4 <= _MOST_ACCUMULATORS
    )
    feeds, start = {}, 0
    for role, (view, pages) in views.items():
        tile = OperandTile(problem.dtype, keys, columns[role], True, _WIDTH)
        feeds[role] = tile_feed(role, view, pages, tile, Schedule(), start)
        start += tile.bytes
    option = PackedAttention(
        family="attention",
        template="attention/packed",
        name=f"attention_{'ragged' if problem.request else 'packed'}_{rows}x{keys}",
        needs=make.conjunction(feed.needs for feed in feeds.values()),
        stores=problem.stores,
        threads=384,
        problem=problem,
        tile=(rows, keys),
        stages=min(_MOST_STAGES, (room - _handed_bytes(problem, keys)) // start),
        score_mma=native_mma("wgmma", keys, problem.dtype, problem.dtype),
        value_mma=native_mma("wgmma", own_channels, problem.dtype, problem.dtype),
        row_sinks=plain_sinks("row_out", problem.row_results),
        epilogue=Epilogue(plain_sinks("out", problem.element_results), {}, {}, {}),
        slabs=1,
        splits=0,
        blocks_per_multiprocessor=1,
        own_channels=own_channels,
        queries=rows_feed(problem, "q", rows, {}, prelude, target),
        query_tile=query_tile,
        feeds=feeds,
        prelude=prelude,
    )
    option.shared.add("q", BYTE, query_tile.bytes, alignment=1024)
    option.shared.add("stages", BYTE, option.stages, start, alignment=1024)
    option.shared.add("handed", BYTE, _handed_bytes(problem, keys))
    option.shared.add("ranges", INT, rows, 2)
    option.shared.add("slots", WORD, 24)
    option.shared.add("stage_barriers", BARRIER, 2, option.stages, alignment=8)
    option.shared.add("handed_barriers", BARRIER, 2 * problem.is_wide, alignment=8)
    option.shared.add("edge_barrier", BARRIER, alignment=8)
    option.shared.extend(regions_of(option.feeds_and_sinks))
    return option
