"""Which blocks take which tiles of a product, and which parts of its sum."""

from dataclasses import dataclass

from kernloom.language.tree import Tensor
from kernloom.plan.structs import FLAG, INT, L2_POLICY, TILE_ORDER, Parameter, Settings


@dataclass(frozen=True)
class Scheduler:
    persistent: bool  # a block takes one tile after another
    ends: Tensor | None  # of the groups that the rows are cut into
    cuts_columns: bool  # in place of the rows
    stubs: bool  # the second warpgroup sits out a tile whose group ends before its rows
    cluster: tuple[int, int]
    splits: bool  # a call may share the sum among the blocks of a cluster
    scattered: Tensor | None = None  # that grouped rows are added to, in passes over its columns

    @property
    def cluster_size(self) -> int:
        return self.cluster[0] * self.cluster[1]

    @property
    def settings(self) -> Settings:
        if not self.persistent:
            return {}
        down, across = self.cluster
        return {
            "cluster_rows": down,
            "cluster_columns": across,
            "cluster_size": self.cluster_size,
            "first_row_blocks": sum(1 << column * down for column in range(across)),
            "splits": self.splits,
            **({"stubs": self.stubs} if self.ends else {}),
        }

    @property
    def parameters(self) -> list[Parameter]:
        order = Parameter("order", TILE_ORDER)
        if not self.persistent:
            return [order]
        return [
            order,
            Parameter("a_policy", L2_POLICY, "how long L2 keeps each operand"),
            Parameter("b_policy", L2_POLICY),
            Parameter("hands_over", FLAG, "the next kernel may start under the last epilogue"),
            Parameter("abreast", INT, "tiles in the cluster of a split sum"),
            *[Parameter("deals_stubs", FLAG, "half-empty tiles go apart from the others")] * (self.ends is not None),
            *[Parameter("pass_columns", INT)] * (self.scattered is not None),
        ]
