"""Whole rows of f32 that are added at a place which data gives, four columns at a time."""

from dataclasses import dataclass
from typing import Self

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
        if not (store.scatters and store.adds and is_wide and request.has_whole_columns):
            return None
        *row, last = store.subscripts
        is_a_row = columns == (last,) and not any(subscript.uses(last) for subscript in row)
        return cls(request.name, request) if is_a_row else None

    @property
    def operations(self) -> int:
        return 4

    @property
    def headers(self) -> list[str]:
        return ["scatter"]
