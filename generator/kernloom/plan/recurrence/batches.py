"""What the steps of a recurrence read and write passes through shared memory, a batch of steps at a time.

So a block loads once what its rows share, in the order of memory, and a step itself finds no address.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernloom.hardware.dtypes import DType
from kernloom.language.tree import Expr
from kernloom.plan.lanes import steps_along
from kernloom.plan.walks import Stream

_LONGEST_BATCH = 32
_MOST_REGISTERS = 32  # of a thread, for one step's reads and for a batch's results
_SCATTERED = 8  # how much more it costs to move elements of which none are neighbours


@dataclass(frozen=True)
class Side:
    index: Expr
    length: int
    pitch: int = 0  # in shared memory
    below: int = 1  # the threads from one of its values to the next


@dataclass(frozen=True)
class Batch:
    """The elements of one read or result, for a block's rows and a batch of steps."""

    name: str
    dtype: DType
    sides: tuple[Side, ...]
    slots: int
    turns: int  # elements that each thread moves

    @property
    def count(self) -> int:
        return math.prod(side.length for side in self.sides)

    @property
    def registers(self) -> int:
        return self.turns * max(1, self.dtype.bytes // 4)

    def pitch(self, index: Expr) -> int:
        return next((side.pitch for side in self.sides if side.index is index), 0)


@dataclass(frozen=True)
class Block:
    """The indices that a block's threads divide among them."""

    step: Expr
    across: Expr  # along which its teams lie
    inner: Expr
    teams: int
    threads: int
    steps: int = 1  # in a batch

    def batch(self, name: str, dtype: DType, stream: Stream) -> Batch:
        lengths = {self.inner: self.inner.extent.integer, self.across: self.teams, self.step: self.steps}
        used = [index for index in lengths if index is self.step or any(at.uses(index) for at in stream.subscripts)]
        order = sorted(used, key=lambda index: not _is_contiguous(stream, index))
        sides, pitch = [], 1
        for index in used:
            below = math.prod(lengths[faster] for faster in order[: order.index(index)])
            if index is order[0] and pitch > 1:  # its neighbours are to meet different banks
                pitch += 4 if self.inner in used else 1
            sides.append(Side(index, lengths[index], pitch, below))
            pitch *= lengths[index]
        turns = -(-math.prod(side.length for side in sides) // self.threads)
        return Batch(name, dtype, tuple(sides), -(-pitch // 16) * 16, turns)

    def cost(self, streams: Sequence[Stream]) -> int:
        """Of moving a step's elements."""
        total = 0
        for stream in streams:
            batch = self.batch("", stream.tensor.dtype, stream)
            is_dense = any(_is_contiguous(stream, side.index) for side in batch.sides)
            total += batch.count * (1 if is_dense else _SCATTERED)
        return total

    def registers(self, values: Sequence[tuple[DType, Stream]]) -> int:
        return sum(self.batch("", dtype, stream).registers for dtype, stream in values)

    def that_fit(self, reads: Sequence[Expr]) -> list[Expr]:
        """The others are made by the step that needs them."""
        kept = sorted(reads, key=lambda read: self.registers([(read.dtype, Stream.of(read))]))
        while self.registers([(read.dtype, Stream.of(read)) for read in kept]) > _MOST_REGISTERS:
            kept.pop()
        return kept

    def with_longest_batch(
        self, reads: Sequence[Expr], results: Sequence[tuple[DType, Stream]], registers: int
    ) -> "Block":
        """The next batch's reads wait in at most so many `registers`."""
        block, loaded = replace(self, steps=_LONGEST_BATCH), [(read.dtype, Stream.of(read)) for read in reads]
        while block.steps > 1 and (block.registers(loaded) > registers or block.registers(results) > _MOST_REGISTERS):
            block = replace(block, steps=block.steps // 2)
        return block


def _is_contiguous(stream: Stream, index: Expr) -> bool:
    return bool(stream.subscripts) and steps_along(stream.subscripts[-1], index)
