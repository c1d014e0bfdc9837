"""Attention's gradients, over one set of indices: a batch, and two lines, which are the queries and the keys."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from kernloom.hardware.dtypes import DType
from kernloom.language.tree import Expr, Statement

Change = Callable[[Expr], Expr]


@dataclass(frozen=True)
class Operand:
    value: Expr
    line: Expr
    column: Expr  # one index for all that have this head size, so that equal operands are one

    @property
    def size(self) -> int:
        return self.column.extent.integer

    def changed(self, change: Change) -> "Operand":
        return replace(self, value=change(self.value))


@dataclass(frozen=True)
class Dot:
    variable: Expr
    operands: tuple[Operand, ...]  # one for each line

    def on(self, line: Expr) -> Operand:
        return next(operand for operand in self.operands if operand.line is line)

    def changed(self, change: Change) -> "Dot":
        return replace(self, operands=tuple(operand.changed(change) for operand in self.operands))


@dataclass(frozen=True)
class Sharing:
    """A sum also runs over `size` neighbouring heads: all of them, unless there is an index of the `group`."""

    head: Expr
    size: Expr
    group: Expr | None


@dataclass(frozen=True)
class Result:
    variable: Expr  # its operands are the indices of its stores
    stores: tuple[Statement, ...]


@dataclass(frozen=True)
class Product:
    """The sum of weight * operand along the operand's line."""

    weight: Expr  # in terms of the dots' variables
    operand: Operand
    sharing: Sharing | None
    result: Result

    def changed(self, change: Change) -> "Product":
        return replace(self, weight=change(self.weight), operand=self.operand.changed(change))


@dataclass(frozen=True)
class Tally:
    """Each score adds a term to one element, as for the gradient of a bias."""

    addition: Statement  # to f32
    result: Result | None  # if it adds to scratch memory, what is made of that


@dataclass(frozen=True)
class Backward:
    batch: tuple[Expr, ...]
    lines: tuple[Expr, Expr]
    dtype: DType
    dots: list[Dot]
    products: list[Product]
    tallies: list[Tally]

    def other(self, line: Expr) -> Expr:
        return self.lines[1 - self.lines.index(line)]
