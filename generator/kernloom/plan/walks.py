"""What the kernels for any layout share. A call tells them, by its strides, in which order to take their indices."""

from collections.abc import Sequence
from dataclasses import dataclass

from kernloom.language import make
from kernloom.language.algebra import is_size, polynomial
from kernloom.language.facts import Facts
from kernloom.language.kinds import Form
from kernloom.language.tree import Expr, Statement, Tensor, walk

MOST_WALKED_INDICES = 8  # as in native/walks.h


@dataclass(frozen=True)
class Stream:
    """A read or a write."""

    tensor: Tensor
    subscripts: tuple[Expr, ...]

    @staticmethod
    def of(read: Expr) -> "Stream":
        return Stream(read.tensor, read.args)

    def is_inside(self, facts: Facts) -> bool:
        return all(map(facts.within, self.subscripts, self.tensor.shape))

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


def users_of(
    indices: Sequence[Expr], values: Sequence[Expr], stores: Sequence[Statement], facts: Facts
) -> list[Stream]:
    """The reads and writes along the indices; or none, unless an index's value matters only to their addresses."""
    values = [*values, *(store.value for store in stores)]
    roots = [*values, *(subscript for store in stores for subscript in store.subscripts)]
    nodes = [expr for expr in walk(*roots, skip=lambda e: e.op is Form.REDUCE) if expr.op is not Form.REDUCE]
    operands = [arg for expr in nodes if expr.op is not Form.READ for arg in expr.args]
    streams = [Stream.of(expr) for expr in nodes if expr.op is Form.READ]
    streams += [Stream(store.target, store.subscripts) for store in stores]
    users = [stream for stream in streams if any(at in indices for at in stream.subscripts)]
    are_safe = all(stream.is_inside(facts) and not stream.tensor.dtype.is_packed for stream in users)
    return users if len(indices) > 1 and are_safe and set(indices).isdisjoint([*values, *operands]) else []


def heaviest(reads: Sequence[Expr]) -> Expr | None:
    return max(reads, key=lambda read: (len(read.free), read.tensor.dtype.bits), default=None)
