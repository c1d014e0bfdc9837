"""A tile whose rows an index picks, by cp.async."""

from dataclasses import dataclass
from typing import Self

from kernloom.language.tree import Expr
from kernloom.plan.feeds.feed import Issuer
from kernloom.plan.feeds.tile import TileFeed, TileRequest
from kernloom.plan.structs import WINDOW, Parameter
from kernloom.plan.views import Gather


@dataclass(frozen=True)
class GatheredTile(TileFeed):
    template = "feeds/gathered_tile"
    engine = "cp.async, through its index"
    issuer = Issuer.BLOCK
    threads = "Config::threads"  # that copy, in C++
    gather: Gather

    @classmethod
    def plan(cls, request: TileRequest) -> Self | None:
        return cls(request.name, request, request.gather) if request.gather else None

    @property
    def parameters(self) -> list[Parameter]:
        return [Parameter(f"{self.name}_window", WINDOW, f"on {self.view.tensor.name}")]

    @property
    def expressions(self) -> list[Expr]:
        return [*super().expressions, self.gather.row]

    @property
    def headers(self) -> list[str]:
        return ["gathered_tile"]


@dataclass(frozen=True)
class GatheredForWarpgroups(GatheredTile):
    issuer = Issuer.WARPS
    threads = "32 * Config::spare_warps"
