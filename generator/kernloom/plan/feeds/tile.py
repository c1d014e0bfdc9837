"""Feeds that fill a swizzled tile, as wgmma and ldmatrix read it."""

from dataclasses import dataclass
from enum import Enum

from kernloom.hardware.descriptor import OperandTile
from kernloom.hardware.dtypes import DType
from kernloom.language.tree import Expr
from kernloom.plan.conversion import Conversion
from kernloom.plan.feeds.feed import Feed, Request
from kernloom.plan.structs import Bits, Settings
from kernloom.plan.views import Gather, Pages, View
from kernloom.spec.model import Schedule


class Overhang(Enum):
    """The lines of a tile that lie past the end of its work."""

    ZEROS = "results depend on them, so they must be zeros"
    PAST_TENSOR = "nobody needs them, and they start where the tensor ends"
    PAST_GROUP = "nobody needs them, and they start where a group of rows ends"


@dataclass(frozen=True, kw_only=True)
class TileRequest(Request):
    view: View  # in the orientation that the tensor is stored in
    tile: OperandTile  # operands that are multiplied side by side share one
    lines: int  # of the tile that are this operand's
    schedule: Schedule
    start: int = 0  # within a stage
    sharers: int = 1  # blocks of a cluster that need the same tile
    overhang: Overhang = Overhang.ZEROS
    conversion: Conversion | None = None  # if the operand is an expression of what the view holds
    gather: Gather | None = None  # if its lines are not the view's rows in order
    pages: Pages | None = None  # the same


@dataclass(frozen=True)
class TileFeed(Feed):
    template = "feeds/tile"
    request: TileRequest

    @property
    def view(self) -> View:
        return self.request.view

    @property
    def tile(self) -> OperandTile:
        return self.request.tile

    @property
    def dtype(self) -> DType:
        return self.tile.dtype

    @property
    def granule(self) -> int:
        """A tile's first row must be a multiple of this."""
        return 1

    @property
    def bits(self) -> float:
        """That it fetches for each element."""
        return self.dtype.bits

    @property
    def operations(self) -> int:
        """That the multiplying warps spend on each element."""
        return 0

    @property
    def stage_bytes(self) -> int:
        return self.request.lines * self.tile.depth * self.dtype.bytes

    @property
    def settings(self) -> Settings:
        rows, columns = stored_shape(self.request)
        return {
            "start": self.request.start,
            "rows": rows,
            "columns": columns,
            "element_bytes": self.dtype.bytes,
            "width": self.tile.width,
            "panel_bytes": self.tile.panel_bytes,
            "k_major": self.tile.k_major,
            "descriptor": Bits(self.tile.descriptor().bits),
        }

    @property
    def expressions(self) -> list[Expr]:
        return self.view.coordinates


def layout_of(tile: OperandTile) -> Settings:
    """For the descriptors of a tile that is no feed's own."""
    return {
        "element_bytes": tile.dtype.bytes,
        "width": tile.width,
        "panel_bytes": tile.panel_bytes,
        "k_major": tile.k_major,
        "descriptor": Bits(tile.descriptor().bits),
    }


def stored_shape(request: TileRequest) -> tuple[int, int]:
    """The rows and columns of the view that one stage holds."""
    lines, depth = request.lines, request.tile.depth
    return (lines, depth) if request.tile.k_major else (depth, lines)
