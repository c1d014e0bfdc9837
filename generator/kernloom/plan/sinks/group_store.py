"""A value that is the same throughout a group of columns, stored by the group's first."""

from dataclasses import dataclass
from typing import Self

from kernloom.plan.sinks.sink import SinkRequest
from kernloom.plan.sinks.subscripted_store import SubscriptedStore


@dataclass(frozen=True)
class GroupStore(SubscriptedStore):
    template = "sinks/group_store"
    engine = "once for each group of columns"

    @classmethod
    def plan(cls, request: SinkRequest) -> Self | None:
        return cls(request.name, request) if request.store.once_a_group else None

    @property
    def result_bytes(self) -> int:
        return 0
