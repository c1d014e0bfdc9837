"""Whether an author's intermediate is computed anew at each read, or stays a statement, which may be stored."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from kernloom.hardware.dtypes import BF16, F16
from kernloom.language import make
from kernloom.language.kinds import Form, Op, Reducer
from kernloom.language.tree import Expr, Statement, Tensor, accesses, find, free_indices, walk
from kernloom.plan.costs import (
    CLEAR_GAIN,
    MOST_INSTRUCTIONS,
    Sizes,
    Work,
    code_size,
    elements,
    points,
    slowdown,
    traffic,
    work_of,
)
from kernloom.plan.factors import has_two_sides
from kernloom.plan.graph import reads_of
from kernloom.spec.model import Role

_MOST_TAPS = 32
_MOST_ONWARD = 6  # further down a chain, some other value is kept
# Whatever the costs, since trees are printed and compiled by recursion.
_MOST_NODES = 1000
_MOST_DEPTH = 100


def is_a_few_taps(body: Expr, bound: tuple[Expr, ...]) -> bool:
    """A short, fixed window, as in a convolution or a stencil. Short rows and short products are not that."""
    if any(index.extent.op is not Form.CONST or index.extent.integer < 1 for index in bound):
        return False
    terms = math.prod(index.extent.integer for index in bound)
    if terms > _MOST_TAPS or terms * sum(1 for _ in walk(body)) > 2 * _MOST_NODES:
        return False
    reads = [access for access in accesses(body) if access.uses(*bound)]
    shifted = any(s.uses(*bound) and s.free - {i.name for i in bound} for read in reads for s in read.args)
    if len(reads) == 2 and reads[0].args[-1] is reads[1].args[-1] and reads[0].free != reads[1].free and terms % 8 == 0:
        shifted = shifted and not reads[0].args[-1].uses(*bound)  # or else a dot product of two heads within rows
    widest = max(reads, key=lambda read: len(read.free), default=None)
    along_rows = widest is not None and widest.args[-1].uses(*bound)
    return (shifted and terms < _MOST_TAPS) or (terms <= 8 and not along_rows)


@dataclass(frozen=True)
class _Reader:
    """One statement's reads of an intermediate."""

    reads: Counter[Expr]  # each with the passes that evaluate it
    copies: int  # that inlining would print
    onward: int  # further passes, if the reader is inlined in its turn

    def evaluations(self, sizes: Sizes) -> float:
        """A gather is taken to meet no element twice, as it mostly picks a few out of many."""
        total = 0.0
        for read, passes in self.reads.items():
            count = points(free_indices(read), sizes)
            total += passes * (min(count, elements(read.tensor, sizes)) if accesses(*read.args) else count)
        return total


def _readers_in(statement: Statement, onward: int) -> dict[Tensor, _Reader]:
    nodes = list(walk(*statement.expressions))
    taps = {index for e in nodes if e.op is Form.REDUCE and is_a_few_taps(e.body, e.bound) for index in e.bound}
    passes = Counter(expr for expr in nodes if expr.op is Form.READ)
    for expr in nodes:
        if expr.op is Form.SOFTMAX or (expr.op is Form.REDUCE and expr.reducer is Reducer.LOGSUMEXP):
            passes.update(find(Form.READ, expr.body) * (2 if expr.op is Form.SOFTMAX else 1))
    outside_sums = set(walk(*statement.expressions, skip=lambda expr: expr.op is Form.REDUCE))
    readers = {}
    for tensor in reads_of(statement):
        own = Counter({read: count for read, count in passes.items() if read.tensor == tensor})
        copies = sum(math.prod(i.extent.integer for i in free_indices(read) if i in taps) for read in own)
        readers[tensor] = _Reader(own, copies, onward if own.keys() & outside_sums else 0)
    return readers


class Inlining:
    def __init__(self, statements: Sequence[Statement], sizes: Sequence[Sizes], is_backward: bool = False) -> None:
        """`statements` are the author's own. With no sizes to weigh them at, nothing pays to keep."""
        self.sizes, self.is_backward = sizes, is_backward
        self.searched = {e.tensor for s in statements for e in find(Form.SEGMENT, *s.expressions)}
        self.readers: dict[Tensor, list[_Reader]] = {}
        self.in_operands: set[Tensor] = set()
        self.in_sums: set[Tensor] = set()  # that a reduction reads many times over
        self.products_of: Counter[Tensor] = Counter()  # that read it
        for statement in reversed(statements):
            later = self.readers.get(statement.target, []) if statement.target.role is Role.INTERMEDIATE else []
            onward = sum(max(reader.reads.values(), default=1) + reader.onward for reader in later) - 1
            for tensor, reader in _readers_in(statement, min(max(onward, 0), _MOST_ONWARD)).items():
                self.readers.setdefault(tensor, []).append(reader)
            sums = find(Form.REDUCE, statement.value)
            self.in_sums |= {
                read.tensor for total in sums for read in find(Form.READ, total.body) if read.free < total.body.free
            }
            operands = [total.body for total in sums if has_two_sides(total)]
            self.in_operands |= {access.tensor for access in accesses(*operands)}
            self.products_of.update(tensor for body in operands for tensor in {read.tensor for read in accesses(body)})
            if statement.target in self.in_operands:
                outside_sums = walk(statement.value, skip=lambda expr: expr.op is Form.REDUCE)
                self.in_operands |= {expr.tensor for expr in outside_sums if expr.touches_tensor}

    def must_keep(self, name: Tensor, value: Expr) -> bool:
        """`segment` searches memory, and a tree has a limit."""
        return name in self.searched or value.depth >= _MOST_DEPTH or sum(1 for _ in walk(value)) >= _MOST_NODES

    def pays_to_keep(self, name: Tensor, definition: Statement) -> bool:
        """`name` is the tensor as the author's statements read it. The definition is lowered, with a narrow target."""
        stored = definition.target.dtype
        # Stored, it would hide the ranges, masks and scales that the other families look for.
        if not self.sizes or not stored.is_float or stored is not make.stored_type(definition.value):
            return False
        if name in self.in_operands and stored not in (BF16, F16):
            return False
        readers = self.readers.get(name, [])
        is_shared = self.products_of[name] > 1 or (self.is_backward and name in self.in_operands and len(readers) > 1)
        if is_shared and definition.value.op is not Form.READ:
            return True  # as a gradient does, it enters two products, each of which would store it in its own layout
        is_shifted = any(at.op is not Form.INDEX for each in readers for read in each.reads for at in read.args)
        if (name in self.in_sums or is_shifted) and _only_narrows_a_sum(definition):
            return True  # the sum would be stored in its place
        if self.is_backward and len(readers) > 1 and _adds_up_sums(definition):
            return True  # or each of them would
        copies = max((reader.copies for reader in readers), default=0)
        if copies > 1 and copies * code_size([definition]) > MOST_INSTRUCTIONS:
            return True
        inline, kept = zip(*(_times(definition, readers, sizes) for sizes in self.sizes), strict=True)
        return slowdown(inline, kept) > CLEAR_GAIN


def _only_narrows_a_sum(definition: Statement) -> bool:
    source = definition.value.body if definition.value.op is Form.CAST else definition.value
    is_stored = source.op is Form.READ and source.tensor.role is Role.INTERMEDIATE and source.args == definition.indices
    return is_stored and definition.target.dtype.bits < source.tensor.dtype.bits


def _adds_up_sums(definition: Statement) -> bool:
    reads = (term for term in make.terms_of(Op.ADD, definition.value) if term.op is Form.READ)
    return sum(read.tensor.role is Role.INTERMEDIATE and read.free == definition.value.free for read in reads) > 1


def _times(definition: Statement, readers: Sequence[_Reader], sizes: Sizes) -> tuple[float, float]:
    """Inlined and stored, if each reader is a launch of its own. Grouping undoes the store where they share one."""
    count = max(points(definition.indices, sizes), 1)
    making = work_of("map", [definition], sizes)
    own_bytes = traffic([definition], sizes)[definition.target]
    inline, kept = 0.0, making.microseconds
    for reader in readers:
        times = reader.evaluations(sizes) / count
        inline += Work(
            (making.bytes - own_bytes) * min(times, 1), making.operations * (times + reader.onward)
        ).microseconds
        kept += Work(own_bytes * min(times, 1), 2 * count * times).microseconds
    return inline, kept
