"""What a converted operand has once for each block of terms, such as scales. A spare warp leaves it in the stage."""

from dataclasses import dataclass

from kernloom.language.kinds import Form
from kernloom.language.tree import Expr, find
from kernloom.plan.conversion import Conversion
from kernloom.plan.feeds.feed import Feed, Issuer
from kernloom.plan.structs import WORD, Settings

_SECTOR_BITS = 256


@dataclass(frozen=True)
class BlockValues(Feed):
    """No request leads to it: the converted tile brings it along."""

    template = "feeds/block_values"
    engine = "loads"
    issuer = Issuer.WARP
    conversion: Conversion
    values: dict[Expr, Expr]  # by their variables
    start: int  # within a stage
    lines: int
    depth: int
    block: int

    @property
    def count(self) -> int:
        """In a stage, of each value."""
        return self.lines * self.depth // self.block

    @property
    def stage_bytes(self) -> int:
        return len(self.values) * self.count * WORD.bytes

    @property
    def prefetched(self) -> list[tuple[Expr, int, int]]:
        """The reads of a matrix, each with the lines and the terms that a sector of it spans at least."""
        line, term, found = self.conversion.line, self.conversion.term, []
        for read in find(Form.READ, *self.values.values()):
            if read.uses(line) and read.uses(term):
                count = _SECTOR_BITS // read.tensor.dtype.bits
                found.append((read, 1, count * self.block) if read.args[-1].uses(term) else (read, count, self.block))
        return found

    @property
    def settings(self) -> Settings:
        return {"start": self.start, "count": self.count, "block": self.block, "blocks": self.depth // self.block}

    @property
    def expressions(self) -> list[Expr]:
        return list(self.values.values())
