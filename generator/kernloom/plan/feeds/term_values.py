"""What a converted operand has for each term, whatever the line. A spare warp leaves it in the stage."""

from dataclasses import dataclass

from kernloom.language.tree import Expr
from kernloom.plan.conversion import Conversion
from kernloom.plan.feeds.feed import Feed, Issuer
from kernloom.plan.structs import WORD, Settings, round_up


@dataclass(frozen=True)
class TermValues(Feed):
    """No request leads to it: the converted tile brings it along."""

    template = "feeds/term_values"
    engine = "loads"
    issuer = Issuer.WARP
    conversion: Conversion
    values: dict[Expr, Expr]  # by their variables
    start: int  # within a stage
    depth: int

    @property
    def count(self) -> int:
        """In a stage, of each value."""
        return round_up(self.depth, 32)

    @property
    def stage_bytes(self) -> int:
        return len(self.values) * self.count * WORD.bytes

    @property
    def settings(self) -> Settings:
        return {"start": self.start, "count": self.count}

    @property
    def expressions(self) -> list[Expr]:
        return list(self.values.values())
