"""Sizes along which a kernel's launches can run a portion at a time, so that they store less at once."""

from collections.abc import Sequence
from dataclasses import dataclass

from kernloom.language import make
from kernloom.language.kinds import Form
from kernloom.language.program import Program
from kernloom.language.tree import Expr, Statement, Tensor, accesses, find, rewrite, walk
from kernloom.spec.model import Role

_VECTOR_BITS = 128


@dataclass(frozen=True)
class Portions:
    size: Expr
    axes: dict[str, int]  # of the arguments that have one of this size
    granule: int  # a portion starts at a multiple of this, which keeps rows aligned
    scratch: tuple[Tensor, ...]  # that shrinks with it
    has_own_weights: bool  # of a convolution, so each portion must lay them out anew


def portions_of(
    statements: Sequence[Statement], weights: Sequence[Expr], program: Program, conditions: Sequence[Expr]
) -> list[Portions]:
    """Outermost first. A size in any of the `conditions` is left whole, since a portion might not meet them."""
    tested = find(Form.SIZE, *conditions, *(condition for _, condition in program.requires))
    if program.accumulators or program.saved:
        return []
    return [
        _along(size, statements, weights, program)
        for size in dict.fromkeys(statements[-1].target.shape)
        if size.op is Form.SIZE and size not in tested and all(_is_parallel(each, size) for each in statements)
    ]


def _along(size: Expr, statements: Sequence[Statement], weights: Sequence[Expr], program: Program) -> Portions:
    stored = {each.target.name: each.target for each in statements if each.target.role is Role.INTERMEDIATE}
    arguments = [tensor for tensor in program.tensors.values() if size in tensor.shape]
    along_rows = [tensor for tensor in arguments if tensor.shape[-1] is size]
    return Portions(
        size,
        {tensor.name: tensor.shape.index(size) for tensor in arguments},
        max((_VECTOR_BITS // tensor.dtype.bits for tensor in along_rows), default=1),
        tuple(tensor for tensor in stored.values() if size in tensor.shape),
        any(size in read.tensor.shape for read in accesses(*weights)),
    )


def _is_parallel(statement: Statement, size: Expr) -> bool:
    """Whether one index subscripts every axis of this size, and neither it nor the size has any other use."""
    target = statement.target
    own = statement.subscripts[target.shape.index(size)] if size in target.shape else None
    if own is None and target.role is not Role.INTERMEDIATE:
        return False
    if own and (own not in statement.indices or own.extent is not size):
        return False
    write = make.read(target, statement.subscripts)
    for access in (write, *accesses(*statement.expressions)):
        axes = [axis for axis, extent in enumerate(access.tensor.shape) if size in walk(extent)]
        if axes and (access.op is not Form.READ or axes[1:] or not _steps_along(access, axes[0], own, size)):
            return False

    def without_own(expr: Expr) -> Expr:
        if expr.op is not Form.READ or size not in expr.tensor.shape:
            return expr
        axis = expr.tensor.shape.index(size)
        return expr.with_args((*expr.args[:axis], make.ZERO, *expr.args[axis + 1 :]))

    rest = [rewrite(expr, without_own) for expr in (write, statement.value)]
    return size not in walk(*rest, *(index for index in statement.indices if index is not own))


def _steps_along(read: Expr, axis: int, own: Expr | None, size: Expr) -> bool:
    return read.args[axis] is own and read.tensor.shape[axis] is size
