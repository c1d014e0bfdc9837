"""Feeds of an image's windows, as a matrix with a row for each position and a column for each tap and channel."""

from dataclasses import dataclass

from kernloom.language import make
from kernloom.language.tree import Expr, Tensor
from kernloom.plan.feeds.tile import TileFeed
from kernloom.plan.structs import UNFOLDING, Parameter, Settings


@dataclass(frozen=True)
class UnfoldedAxis:
    """Position i and tap r read this axis of the image at `step * i + dilation * r + offset`."""

    number: int
    positions: Expr
    taps: Expr
    step: Expr
    dilation: Expr
    offset: Expr


@dataclass(frozen=True, kw_only=True)
class Unfolded(Tensor):
    """Stands for the matrix, which is nowhere in memory. It has the name of its image."""

    source_shape: tuple[Expr, ...]
    axes: tuple[UnfoldedAxis, ...]
    batch_axis: int | None
    images: Expr
    channel_axis: int | None
    channels: Expr  # of each tap, in the matrix
    first_channel: Expr = make.ZERO  # may depend on the product's batch


@dataclass(frozen=True)
class WindowFeed(TileFeed):
    template = "feeds/window"
    unfolded: Unfolded

    @property
    def settings(self) -> Settings:
        return {**super().settings, "axes": len(self.unfolded.axes)}

    @property
    def parameters(self) -> list[Parameter]:
        return [Parameter(f"{self.name}_unfolding", UNFOLDING, f"of {self.unfolded.name}")]

    @property
    def expressions(self) -> list[Expr]:
        return [self.unfolded.first_channel]

    @property
    def headers(self) -> list[str]:
        return ["unfolding"]
