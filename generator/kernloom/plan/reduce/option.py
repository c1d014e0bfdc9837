"""The numbers of one reduce kernel."""

from dataclasses import dataclass

from kernloom.hardware.dtypes import DType
from kernloom.language.tree import Expr, Tensor
from kernloom.plan.lanes import Write
from kernloom.plan.option import Option
from kernloom.plan.structs import TEAMS, Parameter, dividers

_VALUES_IN_A_STATE = {"softmax": 2, "moments": 3}


@dataclass(frozen=True)
class Reduction:
    name: str
    kind: str  # a reduction of the language, or a state of reduce.cuh that holds several: softmax, moments
    term: Expr
    position: Expr | None  # the index, for argmax and argmin

    @property
    def dtype(self) -> DType:
        return self.term.dtype

    @property
    def state_bytes(self) -> int:
        size = max(4, self.dtype.bytes)
        return 2 * max(8, size) if self.position else size * _VALUES_IN_A_STATE.get(self.kind, 1)


@dataclass(kw_only=True)
class ReduceOption(Option):
    rows: tuple[Expr, ...]
    columns: tuple[Expr, ...]
    down_columns: bool  # the vector runs along the last row index, not along the last column index
    resident: bool
    width: int
    unroll: int
    fixed_threads: int
    max_cluster: int
    cluster: int
    parts: int
    passes: list[list[Reduction]]  # each may use the results of those before it
    row_writes: list[Write]
    element_writes: list[Write]
    cached: list[list[Expr]]  # for each pass and for the writes, the vectors that are loaded before it and then kept
    fixed_team: tuple[int, int] | None = None  # members and chunks, if a short row fixes them
    skew: "Skew | None" = None

    @property
    def expressions(self) -> list[Expr]:
        return [*super().expressions, *self.rows, *self.columns]

    @property
    def own_parameters(self) -> list[Parameter]:
        return [Parameter("teams", TEAMS), *dividers(self.rows), *dividers(self.columns)]

    @property
    def merged_at_once(self) -> int:
        """Of the states that a thread has for one reduction. Down columns, it has one for each lane."""
        return min(self.width if self.down_columns else 1, max(1, 32 // max(r.state_bytes for r in self.reductions)))

    @property
    def reductions(self) -> list[Reduction]:
        return [reduction for reductions in self.passes for reduction in reductions]


@dataclass(frozen=True)
class Skew:
    """Each row's vectors start at its first aligned element, and its ragged ends go one element at a time."""

    lead: Expr  # the read whose address says where that is
    in_phase: list[Tensor]  # whose rows must all be as far from alignment as the lead's
    ends: ReduceOption
