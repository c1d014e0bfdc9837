"""The numbers of one map kernel."""

from dataclasses import dataclass, field

from kernloom.hardware.dtypes import F32
from kernloom.language.tree import Expr, Statement, Tensor
from kernloom.plan.lanes import Write
from kernloom.plan.option import RowOption
from kernloom.plan.reduce.option import Reduction
from kernloom.plan.structs import DIVIDER, LONG, Parameter, dividers

TILE_SIDE = 64


@dataclass(frozen=True)
class Staged:
    """A read that reaches its threads through a tile in shared memory."""

    read: Expr
    variable: Expr
    width: int


@dataclass(frozen=True)
class Sweep:
    """What a tile also works out in the direction of its reads."""

    width: int
    writes: list[Write]
    reductions: dict[Tensor, Reduction]  # over all elements, by the tensor that takes each tile's part


@dataclass(frozen=True)
class CloseLines:
    """A kernel that is only fast while a tensor's stride along this axis is at most `stride`."""

    tensor: Tensor
    axis: int
    stride: int


@dataclass(kw_only=True)
class MapOption(RowOption):
    indices: tuple[Expr, ...]
    width: int
    unroll: int
    writes: list[Write]
    tail: list[Write]  # for the elements after a row's last whole vector
    side: int = TILE_SIDE
    across: Expr | None = None  # the index that staged reads run along
    staged: list[Staged] = field(default_factory=list)
    riders: Sweep | None = None
    fastest: Expr | None = None  # an index that neighbouring threads differ in, before they do in the last
    close_lines: CloseLines | None = None
    private: Statement | None = None  # a scatter that each block first gathers in shared memory

    @property
    def expressions(self) -> list[Expr]:
        return [*super().expressions, *self.indices]

    @property
    def printed(self) -> list[Expr]:
        return [*super().printed, *(write.value for write in self.writes)]

    @property
    def headers(self) -> list[str]:
        return ["reduce"] * bool(self.riders)

    @property
    def split_indices(self) -> list[Expr]:
        """Those that a flat index is split into. A tile's own two are counted apart."""
        if self.staged:
            return [index for index in self.indices[:-1] if index is not self.across]
        return [index for index in self.indices if index is not self.fastest]

    @property
    def own_parameters(self) -> list[Parameter]:
        if self.staged:
            counts = [Parameter("tiles", LONG), Parameter("tiles_along", DIVIDER), Parameter("tiles_across", DIVIDER)]
        else:
            counts = [Parameter("chunks", LONG)] + [Parameter("leftovers", LONG)] * bool(self.tail)
        return counts + dividers([*self.split_indices, *filter(None, [self.fastest])])

    def fetches_first(self, write: Write, width: int) -> bool:
        """Whether an atomic waits until its place is in L2. That pays only if a thread has just one to make."""
        return adds_four(write, width) and self.unroll == 1 and len(self.writes) == 1


def adds_four(write: Write, width: int) -> bool:
    return write.store.adds and write.whole and width == 4 and write.store.target.dtype is write.value.dtype is F32
