"""Every feed. A request goes to the first that suits its main loop and accepts it."""

from typing import TypeVar

from kernloom.plan.feeds.converted_tile import ConvertedTile
from kernloom.plan.feeds.copied_tile import CopiedTile
from kernloom.plan.feeds.copied_window import CopiedWindow
from kernloom.plan.feeds.direct_scales import DirectScales
from kernloom.plan.feeds.feed import Feed, Request
from kernloom.plan.feeds.gathered_rows import GatheredRows
from kernloom.plan.feeds.gathered_tile import GatheredForWarpgroups, GatheredTile
from kernloom.plan.feeds.paged_tile import PagedTile
from kernloom.plan.feeds.paired_tile import PairedTile
from kernloom.plan.feeds.staged_scales import StagedScales
from kernloom.plan.feeds.strided_rows import StridedRows
from kernloom.plan.feeds.tma_tile import TmaTile
from kernloom.plan.feeds.tma_window import TmaWindow

FEEDS: tuple[type[Feed], ...] = (
    PairedTile,
    ConvertedTile,
    GatheredForWarpgroups,
    GatheredTile,
    TmaWindow,
    CopiedWindow,
    PagedTile,
    TmaTile,
    CopiedTile,
    StridedRows,
    GatheredRows,
    StagedScales,
    DirectScales,
)

Kind = TypeVar("Kind", bound=Feed)


def find_feed(kind: type[Kind], request: Request) -> Kind | None:
    for row in FEEDS:
        suits = row.issuer in request.issuers and row.source in request.sources
        if suits and issubclass(row, kind) and (feed := row.plan(request)):
            return feed
    return None


def choose_feed(kind: type[Kind], request: Request) -> Kind:
    """For a request that some feed always takes."""
    feed = find_feed(kind, request)
    assert feed, f"no {kind.__name__} takes `{request.name}`"
    return feed
