"""Every sink. A request goes to the first that accepts it."""

from kernloom.plan.sinks.direct_store import DirectStore
from kernloom.plan.sinks.group_store import GroupStore
from kernloom.plan.sinks.row_fold import RowFold
from kernloom.plan.sinks.row_scatter import RowScatter
from kernloom.plan.sinks.scatter import Scatter
from kernloom.plan.sinks.sink import Sink, SinkRequest
from kernloom.plan.sinks.subscripted_store import SubscriptedStore
from kernloom.plan.sinks.tma_add import TmaAdd
from kernloom.plan.sinks.tma_store import TmaStore

SINKS: tuple[type[Sink], ...] = (
    RowFold,
    GroupStore,
    RowScatter,
    Scatter,
    TmaAdd,
    TmaStore,
    DirectStore,
    SubscriptedStore,
)


def choose_sink(request: SinkRequest) -> Sink:
    return next(sink for row in SINKS if (sink := row.plan(request)))
