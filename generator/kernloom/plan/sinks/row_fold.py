"""The first step of a reduction along a tile's rows: one result for each block of columns."""

from dataclasses import dataclass
from typing import Self

from kernloom.language.kinds import Reducer
from kernloom.plan.sinks.sink import SinkRequest
from kernloom.plan.sinks.subscripted_store import SubscriptedStore

FOLDED_COLUMNS = 64  # whatever the tile, so that the blocks' tensor has one shape
_FUNCTIONS = {
    Reducer.LOGSUMEXP: "weights_of_block<{}>",
    Reducer.MEAN: "squares_of_block<{}>",
    Reducer.ARGMAX: "position_in_block<Max<{}>>",
    Reducer.ARGMIN: "position_in_block<Min<{}>>",
}


@dataclass(frozen=True)
class RowFold(SubscriptedStore):
    template = "sinks/row_fold"
    engine = f"once for each {FOLDED_COLUMNS} columns"
    reducer: Reducer

    @classmethod
    def plan(cls, request: SinkRequest) -> Self | None:
        return cls(request.name, request, request.store.folds) if request.store.folds else None

    @property
    def function(self) -> str:
        """Of folds.cuh."""
        return _FUNCTIONS.get(self.reducer, f"fold_of_block<{self.reducer.title()}<{{}}>>").format(self.value.dtype)

    @property
    def result_bytes(self) -> int:
        return 0

    @property
    def operations(self) -> int:
        return 6 if self.reducer in _FUNCTIONS else 2

    @property
    def headers(self) -> list[str]:
        return ["folds"]
