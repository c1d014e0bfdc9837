"""A tile whose rows lie in pages, by TMA: each lane of a warp looks up the page of one box."""

import math
from dataclasses import dataclass
from typing import Self

from kernloom.hardware.tensor_map import Box
from kernloom.language import make
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr
from kernloom.plan.feeds.feed import Issuer
from kernloom.plan.feeds.tile import TileRequest, stored_shape
from kernloom.plan.feeds.tma_tile import TmaTile
from kernloom.plan.structs import Settings
from kernloom.plan.views import Pages

_LONGEST_BOX = 128
_USUAL_BOX = 16  # where only the call knows the length of a page


@dataclass(frozen=True)
class PagedTile(TmaTile):
    template = "feeds/paged_tile"
    issuer = Issuer.WARP
    pages: Pages

    @classmethod
    def plan(cls, request: TileRequest) -> Self | None:
        if (pages := request.pages) is None:
            return None
        length = pages.length.integer if pages.length.op is Form.CONST else _USUAL_BOX
        box_rows = math.gcd(length, stored_shape(request)[0], _LONGEST_BOX)
        box = Box((box_rows, request.tile.panel_columns), request.tile.dtype, request.tile.width)
        return cls(request.name, request, box, False, False, pages)

    @property
    def granule(self) -> int:
        return self.box.extents[0]

    @property
    def boxes(self) -> int:
        """Down a stage."""
        return stored_shape(self.request)[0] // self.granule

    @property
    def needs(self) -> Expr:
        length = self.pages.length
        return make.conjunction([make.divides(self.granule, length), make.apply(Op.LESS, 0, length)])

    @property
    def settings(self) -> Settings:
        return {**super().settings, "rows": self.granule}

    @property
    def expressions(self) -> list[Expr]:
        return [*super().expressions, self.pages.length]
