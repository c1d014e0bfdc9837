"""The numbers of one reduce kernel."""

from dataclasses import dataclass, field

from kernloom.hardware.dtypes import DType
from kernloom.language import make
from kernloom.language.kinds import Form
from kernloom.language.tree import Expr, Statement, Tensor, find
from kernloom.plan.lanes import MAX_VECTOR_BYTES, Write
from kernloom.plan.option import RowOption
from kernloom.plan.structs import TEAMS, WALK, Parameter, dividers
from kernloom.plan.walks import Stream

_VALUES_IN_A_STATE = {"softmax": 2, "moments": 3}
_PLAIN_FOLDS = ("sum", "prod", "max", "min", "any", "all")
_MOST_ROW_READS = 4  # each holds a register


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
    def ignores_repeats(self) -> bool:
        return self.kind in ("max", "min", "argmax", "argmin", "any", "all")

    @property
    def state_bytes(self) -> int:
        size = max(4, self.dtype.bytes)
        return 2 * max(8, size) if self.position else size * _VALUES_IN_A_STATE.get(self.kind, 1)


@dataclass(frozen=True)
class Held:
    """A value of each element that stays in registers for later passes."""

    value: Expr
    packed_as: DType | None  # a narrower type that loses nothing

    @staticmethod
    def of(value: Expr, width: int) -> "Held":
        stored = make.stored_type(value)
        packs = stored.is_float and stored.bits == 16 and stored.bytes * width <= MAX_VECTOR_BYTES
        return Held(value, stored if packs else None)


@dataclass(kw_only=True)
class ReduceOption(RowOption):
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
    held: list[list[Held]]  # likewise, the values that are computed before it
    fixed_team: tuple[int, int] | None = None  # members and chunks, if a short row fixes them
    skew: "Skew | None" = None
    short_run: Expr  # down columns: the results between one term and the next, or zero
    keeps_packed: bool = False  # each pass starts again from the vectors as they were loaded
    writes_early: bool = False  # no element waits for a reduction, so the one pass writes them too
    walked: Stream | None = None  # the read whose strides give the order of the indices. Lanes then lie along a column
    column_users: list[Stream] = field(default_factory=list)  # of a walk, which may join columns that follow each other
    riders: "list[Rider]" = field(default_factory=list)

    @property
    def expressions(self) -> list[Expr]:
        return [*super().expressions, *self.rows, *self.columns]

    @property
    def own_parameters(self) -> list[Parameter]:
        if self.walked:
            return [Parameter("teams", TEAMS), Parameter("row_walk", WALK), Parameter("column_walk", WALK)]
        return [Parameter("teams", TEAMS), *dividers(self.rows), *dividers(self.columns)]

    @property
    def headers(self) -> list[str]:
        return ["walk"] * bool(self.walked)

    @property
    def fetched(self) -> list[Expr]:
        """The vectors that differ from row to row, and that no data picks."""
        vectors = (vector for stage in self.cached for vector in stage if vector.uses(*self.rows))
        return [vector for vector in vectors if all(at.op is Form.INDEX for at in vector.args)]

    @property
    def row_reads(self) -> list[Expr]:
        """The same for a whole row. The compiler would load them again after each store, and wait for them."""
        if not (self.resident and self.uses_results):
            return []
        values = [*(write.value for write in self.element_writes), *(rider.reduction.term for rider in self.riders)]
        of_the_row = (read for read in find(Form.READ, *values) if read.free <= {index.name for index in self.rows})
        return [read for read in of_the_row if not find(Form.VARIABLE, read)][:_MOST_ROW_READS]

    @property
    def least_blocks(self) -> int | None:
        """That must fit a multiprocessor together. If ptxas is left to choose, it may spill for more."""
        if self.walked and len(self.passes) == 1 and len(self.tensors) + len(self.element_writes) <= 4:
            return 2
        if self.has_whole_turns and self.width > 1 and self.saved_bytes <= 64 and not self.element_writes:
            terms = {reduction.term for reduction in self.reductions}
            if len(terms) == 1 and terms.pop().op is Form.LANE:
                return 2  # so that one block loads while the other computes
        kept = self.unroll * (sum(map(len, self.cached)) + sum(map(len, self.held)))
        if self.row_reads and kept <= 8 and self.threads <= 512 and self.width > 1 and not (self.riders or self.skew):
            return 2  # or ptxas would give up the second block, for a few registers more
        return 1 if self.width == 1 or self.riders else None

    @property
    def has_whole_turns(self) -> bool:
        """Whether a turn of its loop is compiled a second time, without guards, for when all its chunks exist."""
        is_mostly_whole = len(self.columns) == 1 if self.walked else self.down_columns and self.width > 1
        return is_mostly_whole and self.has_compound_state

    @property
    def has_compound_state(self) -> bool:
        return any(reduction.kind not in _PLAIN_FOLDS for reduction in self.reductions)

    @property
    def rereads(self) -> bool:
        return not self.resident and (len(self.passes) > 1 or self.uses_results)

    @property
    def saved_bytes(self) -> int:
        """Of a thread, when a row is cut into parts."""
        return sum(r.state_bytes for r in self.reductions) * (self.width if self.down_columns else 1)

    @property
    def uses_results(self) -> bool:
        """Whether it goes over the elements again after its last pass."""
        return bool(self.element_writes or self.riders) and not self.writes_early

    @property
    def merged_at_once(self) -> int:
        """Of the states that a thread has for one reduction. Down columns, it has one for each lane."""
        return min(self.width if self.down_columns else 1, max(1, 32 // max(r.state_bytes for r in self.reductions)))

    @property
    def reductions(self) -> list[Reduction]:
        return [reduction for reductions in self.passes for reduction in reductions]


@dataclass(frozen=True)
class Rider:
    """A reduction down the columns, of which each team stores the part that its own rows give."""

    store: Statement
    reduction: Reduction

    def stored_together(self, width: int) -> int:
        return min(width, MAX_VECTOR_BYTES // self.reduction.dtype.bytes)


@dataclass(frozen=True)
class Skew:
    """Each row's vectors start at its first aligned element, and its ragged ends go one element at a time."""

    lead: Expr  # the read whose address says where that is
    in_phase: list[Tensor]  # whose rows must all be as far from alignment as the lead's
    ends: ReduceOption
