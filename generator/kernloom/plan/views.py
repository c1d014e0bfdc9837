"""Tensors seen as stacks of matrices, which is how TMA and the tensor cores take them."""

from collections.abc import Sequence
from dataclasses import dataclass

from kernloom.hardware.tensor_map import MAX_RANK
from kernloom.language import make
from kernloom.language.algebra import is_size, polynomial
from kernloom.language.facts import Facts
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, Tensor, accesses, replace_nodes


@dataclass(frozen=True)
class Span:
    """An axis subscripted by `index + offset`."""

    axis: int
    index: Expr
    offset: Expr


@dataclass(frozen=True)
class View:
    tensor: Tensor
    outer: tuple[tuple[int, Expr], ...]  # the axes that pick a matrix, each with its subscript
    rows: tuple[Span, ...]
    columns: tuple[Span, ...]

    @property
    def rank(self) -> int:
        return 2 + len(self.outer)

    @property
    def coordinates(self) -> list[Expr]:
        return [subscript for _, subscript in self.outer]

    @property
    def is_natural(self) -> bool:
        """Whether its columns are the tensor's last axis, and so are usually contiguous."""
        return bool(self.columns) and self.columns[-1].axis == self.tensor.rank - 1

    def transposed(self) -> "View":
        return View(self.tensor, self.outer, self.columns, self.rows)


@dataclass(frozen=True)
class Gather:
    """An operand whose lines are any rows of a matrix, as in `x[token[m], k]`."""

    lines: tuple[Expr, ...]  # the indices that count them
    row: Expr  # of the view, for such a line
    view: View


@dataclass(frozen=True)
class Pages:
    """Lines that lie in runs, as in `k[table[b, j // 16], j % 16, d]`. The view is of one run."""

    line: Expr
    length: Expr


def span_of(tensor: Tensor, subscripts: Sequence[Expr], index: Expr, facts: Facts) -> Span | None:
    """The one axis that the index steps along, if it stays inside it."""
    axes = [axis for axis, subscript in enumerate(subscripts) if subscript.uses(index)]
    if len(axes) != 1:
        return None
    offset = (polynomial(subscripts[axes[0]]) - polynomial(index)).expr()
    inside = is_size(offset) and facts.within(subscripts[axes[0]], tensor.shape[axes[0]])
    return Span(axes[0], index, offset) if inside else None


def view_of(
    tensor: Tensor, subscripts: Sequence[Expr], rows: Sequence[Expr], columns: Sequence[Expr], facts: Facts
) -> View | None:
    found = [span_of(tensor, subscripts, index, facts) for index in (*rows, *columns)]
    spans = tuple(span for span in found if span)
    outer = tuple((axis, s) for axis, s in enumerate(subscripts) if all(span.axis != axis for span in spans))
    if len(spans) < len(found) or 2 + len(outer) > MAX_RANK or tensor.dtype.is_packed or tensor.dtype.bits > 64:
        return None
    return View(tensor, outer, spans[: len(rows)], spans[len(rows) :])


def pages_of(read: Expr, line: Expr, column: Expr, facts: Facts) -> tuple[View, Pages] | None:
    within = next((at for at in read.args if at.op is Op.MODULO and at.args[0] is line and is_size(at.args[1])), None)
    if within is None:
        return None
    length = within.args[1]
    page, row = make.apply(Op.FLOOR_DIVIDE, line, length), make.index("paged.row", length)
    subscripts = [row if at is within else at for at in read.args]
    if any(replace_nodes(at, {page: make.ZERO}).uses(line) for at in subscripts):
        return None
    view = view_of(read.tensor, subscripts, [row], [column], facts)
    has_whole_atoms = length.op is not Form.CONST or length.integer % 8 == 0  # of a swizzle
    return (view, Pages(line, length)) if view and has_whole_atoms else None


def gather_of(read: Expr, own: Sequence[Expr], term: Expr, facts: Facts) -> Gather | None:
    """`own` are the indices that the other operand lacks. The terms must run along the last axis."""
    axis = max(axis for axis, subscript in enumerate(read.args) if subscript.uses(*own))
    picker, others = read.args[axis], (*read.args[:axis], *read.args[axis + 1 :])
    lines = tuple(index for index in own if picker.uses(index) and not any(other.uses(index) for other in others))
    if not lines or picker.uses(term) or any(span_of(read.tensor, read.args, line, facts) for line in lines):
        return None
    if len(lines) < len(own) and not accesses(picker):  # a copy would make one side of them all
        return None
    row = make.index("picked.row", read.tensor.shape[axis])
    view = view_of(read.tensor, (*read.args[:axis], row, *read.args[axis + 1 :]), [row], [term], facts)
    return Gather(lines, picker, view) if view and view.is_natural else None
