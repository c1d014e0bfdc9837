"""Attention on mma.sync. It can gather its keys row by row, so it also serves decoding and paged caches."""

from dataclasses import dataclass, replace

from kernloom.hardware.dtypes import F16, I8, U8, DType
from kernloom.hardware.mma import FP8, native_mma
from kernloom.language import make
from kernloom.language.tree import Expr, Tensor, accesses
from kernloom.plan.attention.match import Attention
from kernloom.plan.attention.option import AttentionOption, operands_of, stored_first, tile_of
from kernloom.plan.epilogue import Epilogue, plain_sinks
from kernloom.plan.feeds.feed import Feed, Issuer
from kernloom.plan.feeds.rows import RowsFeed, RowsRequest
from kernloom.plan.feeds.table import choose_feed, find_feed
from kernloom.plan.fusion import expressions_of
from kernloom.plan.model import Target
from kernloom.plan.operands import fitting_stages, resolve_mma
from kernloom.plan.option import Step
from kernloom.plan.part import Part, regions_of
from kernloom.plan.structs import BYTE, INT, SHARED_ROWS, WORD, Parameter, Settings, room_for, round_up
from kernloom.spec.model import Schedule


@dataclass(kw_only=True)
class RowsAttention(AttentionOption):
    """A block takes one tile, whose rows are queries with the heads that share their keys."""

    epilogue: Epilogue
    slabs: int
    own_channels: int  # that a warp holds
    splits: int  # 0 lets the call choose
    blocks_per_multiprocessor: int

    @property
    def request_indices(self) -> tuple[Expr, ...]:
        """The first batch indices, if data gives their keys a range of its own. Their parts are then balanced."""
        problem = self.problem
        reads = accesses(*filter(None, (problem.keys.low, problem.keys.high)))
        used = [place for place, index in enumerate(problem.batch) if any(read.uses(index) for read in reads)]
        indices = problem.batch[: used[-1] + 1] if used and not (self.splits or problem.request) else ()
        return () if problem.head in indices else indices

    @property
    def own_batch(self) -> tuple[Expr, ...]:
        """The further ones, within a request."""
        return self.problem.batch[len(self.request_indices) :]

    @property
    def kernel_suffixes(self) -> list[str]:
        return [""] if self.splits == 1 else ["", "_merge"]

    @property
    def own_parameters(self) -> list[Parameter]:
        return [
            Parameter("rows", SHARED_ROWS),
            *(parameter for part in self.feeds_and_sinks for parameter in part.parameters),
        ]

    @property
    def expressions(self) -> list[Expr]:
        fed = [expr for part in self.feeds_and_sinks if isinstance(part, Feed) for expr in part.expressions]
        return [*self.common_expressions, *fed, *expressions_of(self.problem.element_results)]


@dataclass(kw_only=True)
class MmaAttention(RowsAttention):
    feeds: dict[str, RowsFeed]  # q, k and v
    slot_bytes: int

    @property
    def feeds_and_sinks(self) -> list[Part]:
        return [*self.feeds.values(), *self.epilogue.sinks, *self.row_sinks]

    @property
    def settings(self) -> Settings:
        return {"warps": self.threads // 32, **super().settings}


def rows_feed(
    problem: Attention,
    role: str,
    rows: int,
    aligned: dict[tuple[Tensor, int], Tensor],
    prelude: list[Step],
    target: Target,
) -> RowsFeed:
    """Keys and values of one byte arrive as they are. What no feed takes is stored first, by a step of the prelude."""
    _, operand, line, column = next(each for each in operands_of(problem) if each[0] == role)
    size, stored = column.extent.integer, make.stored_type(operand)

    def request_for(value: Expr, dtype: DType) -> RowsRequest:
        return RowsRequest(
            name=role,
            issuers=(Issuer.BLOCK,),
            value=value,
            dtype=dtype,
            line=None if role == "q" else line,
            column=column,
            rows=rows,
            pitch=dtype.bytes * round_up(size, 16) + 16,  # the spare bytes spread 8 rows over all banks
            target=target,
            aligned=aligned,
        )

    is_narrow = role != "q" and stored in (*FP8, I8, U8) and size % 32 == 0
    if feed := find_feed(RowsFeed, request_for(operand, stored if is_narrow else problem.dtype)):
        return feed
    return choose_feed(RowsFeed, request_for(stored_first(problem, role, line, column, prelude, target), problem.dtype))


def plan_mma(problem: Attention, schedule: Schedule, target: Target, splits: int = 1) -> MmaAttention:
    schedule.allow_only("mma tile stages split_k threads", "attention on `instruction: mma`")
    size = round_up(max(problem.depth.extent.integer, problem.channel.extent.integer), 16)
    largest_unspilled = (128, 64) if size <= 96 else (128, 48) if size <= 128 else (64, 32)
    queries, keys = tile_of(schedule, *((16, 32) if schedule.split_k else largest_unspilled))
    threads = schedule.thread_count() or 32 * min(4, max(1, queries // 16))
    warps, slabs = threads // 32, queries // max(threads // 2, 1)
    if (
        threads % 32
        or not 1 <= warps <= 8
        or queries % (16 * warps)
        or keys % 16
        or keys % (4 * warps)
        or keys > 32 * warps
    ):
        message = (
            "on mma, each of up to 8 warps takes a multiple of 16 queries, and fetches 4 to 32 of the tile's keys,"
            " a multiple of 16"
        )
        raise schedule.refuse("tile threads", message)
    if (registers := slabs * (size + keys) // 2) > 192:
        raise schedule.refuse(
            "tile threads", f"this tile needs {registers} accumulator registers a thread, and at most 192 fit"
        )
    prelude: list[Step] = []
    aligned: dict[tuple[Tensor, int], Tensor] = {}
    feeds = {
        role: rows_feed(problem, role, queries if role == "q" else keys, aligned, prelude, target) for role in "qkv"
    }
    epilogue = Epilogue(plain_sinks("out", problem.element_results), {}, {}, {})
    row_sinks = plain_sinks("row_out", problem.row_results)
    regions = regions_of([*feeds.values(), *epilogue.sinks, *row_sinks])
    mma = resolve_mma(schedule, native_mma("mma", 8, problem.dtype, problem.dtype), target.arch)
    # A byte widens to f16 in a quarter of the instructions. Weights fit f16, but queries need not.
    value_mma = replace(mma, a=F16, b=F16) if feeds["v"].is_narrow else mma
    slot_bytes = max(feeds["k"].stage_bytes, feeds["v"].stage_bytes)
    fixed = feeds["q"].stage_bytes + 8 * queries + 96 + room_for(regions)
    stages = fitting_stages(schedule, target.arch, 2 * slot_bytes, fixed, 2 if warps == 1 else 1, least=1)
    option = MmaAttention(
        family="attention",
        template="attention/mma",
        name=f"attention_mma_{queries}x{keys}",
        prelude=prelude,
        stores=problem.stores,
        threads=threads,
        problem=problem,
        tile=(queries, keys),
        stages=stages,
        score_mma=mma,
        value_mma=value_mma,
        row_sinks=row_sinks,
        feeds=feeds,
        epilogue=epilogue,
        slot_bytes=slot_bytes,
        slabs=slabs,
        own_channels=round_up(problem.channel.extent.integer, 16),
        splits=schedule.split_k or splits,
        blocks_per_multiprocessor=0,
    )
    option.shared.add("q", BYTE, feeds["q"].stage_bytes)
    option.shared.add("keys_and_values", BYTE, 2 * stages, slot_bytes)
    option.shared.add("ranges", INT, queries, 2)
    option.shared.add("notes", BYTE, 2, 16)  # for the feeds of keys and values, which get no registers in the loop
    option.shared.add("slots", WORD, 16)
    option.shared.extend(regions)
    option.blocks_per_multiprocessor = max(1, min(8, target.arch.shared_bytes // (option.shared.bytes + 1024)))
    return option
