"""What a converted operand has once for each block of terms, such as scales. A spare warp leaves it in the stage."""

from dataclasses import dataclass

from kernloom.language import make
from kernloom.language.algebra import polynomial
from kernloom.language.kinds import Form
from kernloom.language.tree import Expr, find, replace_nodes
from kernloom.plan.conversion import Conversion
from kernloom.plan.feeds.feed import Feed, Issuer
from kernloom.plan.structs import WORD, Settings

_SECTOR_BITS = 256


@dataclass(frozen=True)
class LineRead:
    """A read whose address moves by one stride from line to line, so that a lane works out only its first."""

    variable: Expr
    read: Expr
    axis: int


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
    def blocks(self) -> int:
        return self.depth // self.block

    @property
    def count(self) -> int:
        """In a stage, of each value."""
        return self.lines * self.blocks

    @property
    def stage_bytes(self) -> int:
        return len(self.values) * self.count * WORD.bytes

    @property
    def line_reads(self) -> list[LineRead]:
        """None unless all of a lane's items lie in the same block."""
        line, found = self.conversion.line, list[LineRead]()
        for read in find(Form.READ, *self.values.values()) if 32 % self.blocks == 0 else ():
            axes = [axis for axis, subscript in enumerate(read.args) if subscript.uses(line)]
            if len(axes) != 1 or (read.tensor.dtype.is_packed and axes[0] == read.tensor.rank - 1):
                continue
            if not (polynomial(read.args[axes[0]]) - polynomial(line)).expr().uses(line):
                found.append(LineRead(make.variable(f"{self.name}_read{len(found)}", read.dtype), read, axes[0]))
        return found

    @property
    def of_line_reads(self) -> dict[Expr, Expr]:
        """The values, with the variables of those reads."""
        variables = {each.read: each.variable for each in self.line_reads}
        return {name: replace_nodes(value, variables) for name, value in self.values.items()}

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
        return {"start": self.start, "count": self.count, "block": self.block, "blocks": self.blocks}

    @property
    def expressions(self) -> list[Expr]:
        return list(self.values.values())
