"""What a kernel asks of a sink, and what a sink says of itself."""

from dataclasses import dataclass
from typing import ClassVar, Self

from kernloom.language.tree import Expr, Statement, Tensor
from kernloom.plan.part import Part
from kernloom.plan.views import View

STAGED_ROWS = 16  # what one warp holds of an accumulator


@dataclass(frozen=True, kw_only=True)
class SinkRequest:
    name: str
    store: Statement
    value: Expr  # with variables for the accumulators, and for what the epilogue has fetched
    adds: bool = False  # the value is only what the store adds to its target
    view: View | None = None  # the target, if the tile's rows and columns are those of a matrix in it
    piece_columns: int = 0  # the widest piece that may be staged in shared memory; 0 if there is no room or no TMA
    may_transpose: bool = False
    has_whole_columns: bool = True  # no group of them ends inside a tile
    rows: tuple[Expr, ...] = ()  # the indices of the tile
    columns: tuple[Expr, ...] = ()


@dataclass(frozen=True)
class Sink(Part):
    template = "sinks/sink"
    engine: ClassVar[str]  # for people to read
    request: SinkRequest

    @classmethod
    def plan(cls, request: SinkRequest) -> Self | None:
        """None leaves the request to the next row of the table."""
        raise NotImplementedError

    @property
    def target(self) -> Tensor:
        return self.request.store.target

    @property
    def value(self) -> Expr:
        return self.request.value

    @property
    def piece_columns(self) -> int | None:
        """That `send` must be given at once, if it matters."""
        return None

    @property
    def staged_bytes(self) -> int:
        """That it needs of each of a warp's staging buffers."""
        return 0

    @property
    def staged_alignment(self) -> int:
        return 128

    @property
    def result_bytes(self) -> int:
        """That it writes for each element."""
        return self.target.dtype.bytes

    @property
    def operations(self) -> int:
        """A rough count of its own for each element."""
        return 0

    @property
    def lead_steps(self) -> int:
        """So many steps before the end of the sum, the main loop runs its macro `prepare`; 0 for never."""
        return 0

    @property
    def expressions(self) -> list[Expr]:
        return [self.value]
