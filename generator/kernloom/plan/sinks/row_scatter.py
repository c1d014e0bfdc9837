"""Whole rows of f32 that are added at a place which data gives, four columns at a time."""

from dataclasses import dataclass
from typing import Self

from kernloom.language.algebra import polynomial
from kernloom.plan.sinks.sink import SinkRequest
from kernloom.plan.sinks.subscripted_store import SubscriptedStore

_COLUMNS = 16  # over which neighbouring lanes trade their pairs


@dataclass(frozen=True)
class RowScatter(SubscriptedStore):
    template = "sinks/row_scatter"
    engine = "through its index, 16 bytes at a time"

    @classmethod
    def plan(cls, request: SinkRequest) -> Self | None:
        store, columns = request.store, request.columns
        is_wide = request.piece_columns > 0 and request.piece_columns % _COLUMNS == 0
        if not (store.scatters and store.adds and is_wide and request.has_whole_columns and len(columns) == 1):
            return None
        others = [*store.subscripts[:-1], (polynomial(store.subscripts[-1]) - polynomial(columns[0])).expr()]
        return None if any(subscript.uses(*columns) for subscript in others) else cls(request.name, request)

    @property
    def operations(self) -> int:
        """An addition in L2 takes as long as these."""
        return 40

    @property
    def headers(self) -> list[str]:
        return ["scatter"]
