"""What the kernels for any layout share. A call tells them, by its strides, in which order to take their indices."""

from collections.abc import Sequence
from dataclasses import dataclass

from kernloom.language import make
from kernloom.language.algebra import is_size, polynomial
from kernloom.language.kinds import Form
from kernloom.language.tree import Expr, Tensor

MOST_WALKED_INDICES = 8  # as in native/walks.h


@dataclass(frozen=True)
class Stream:
    """A read or a write."""

    tensor: Tensor
    subscripts: tuple[Expr, ...]

    @staticmethod
    def of(read: Expr) -> "Stream":
        return Stream(read.tensor, read.args)

    def steps(self, index: Expr) -> list[tuple[int, Expr]]:
        """The axes that the index moves along, each with how far. Where that varies, it is taken as one."""
        scales = {
            axis: polynomial(at).split(index)[0].expr() for axis, at in enumerate(self.subscripts) if at.uses(index)
        }
        return [
            (axis, scale if is_size(scale) and scale is not make.ZERO else make.ONE) for axis, scale in scales.items()
        ]


def is_plain(read: Expr, indices: Sequence[Expr]) -> bool:
    """Whether each subscript is one of the indices, or fixed."""
    return not read.tensor.dtype.is_packed and all(at in indices or at.op is Form.CONST for at in read.args)


def heaviest(reads: Sequence[Expr]) -> Expr | None:
    return max(reads, key=lambda read: (len(read.free), read.tensor.dtype.bits), default=None)
