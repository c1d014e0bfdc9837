"""Turns work on one element into work on a vector of neighbours along one index."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from kernloom.hardware.dtypes import I64
from kernloom.language import make
from kernloom.language.algebra import is_size, polynomial, positive_divisor
from kernloom.language.facts import Facts
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, Statement, Tensor, accesses, node, walk
from kernloom.spec.model import Schedule

LANE = make.index("0.lane", make.const(16))
MAX_VECTOR_BYTES = 16
_WORDS_OF_PHILOX = 4
_WIDEST_STRIDE = 4


@dataclass(frozen=True)
class Write:
    """A store of one vector; or, if it is not `whole`, of each lane's element by itself."""

    store: Statement
    value: Expr
    subscripts: tuple[Expr, ...]
    whole: bool
    suffix: str = ""  # tells apart several writes to one tensor


@dataclass
class Lanes:
    """After `spread`, `index` is the first of `width` neighbours, and LANE counts from it.

    A `vector` node is one aligned load. A `lane` node picks from one vector, or from several that lie side by side.
    """

    index: Expr
    width: int
    facts: Facts
    needs: list[Expr] = field(default_factory=list)
    vectors: dict[Tensor, int] = field(default_factory=dict)
    skewed: Sequence[Tensor] | None = None  # the first lane may have any index, and only these are aligned there
    _spread: dict[Expr, Expr] = field(default_factory=dict)

    def spread(self, root: Expr) -> Expr:
        if self.width == 1:
            return root
        for expr in walk(root, skip=lambda e: e in self._spread or not e.uses(self.index)):
            if expr not in self._spread:
                self._spread[expr] = self._spread_node(expr) if expr.uses(self.index) else expr
        return self._spread[root]

    def write(self, store: Statement) -> Write:
        value = self.spread(store.value)
        if self.width == 1 or self._shift(store.target, store.subscripts, may_shift=False) == 0:
            return Write(store, value, store.subscripts, True)
        return Write(store, value, tuple(map(self.spread, store.subscripts)), False)

    def _spread_node(self, expr: Expr) -> Expr:
        if expr.op is Form.INDEX:
            return make.apply(Op.ADD, expr, LANE)
        if expr.op is Form.READ and expr.args and (picked := self._from_vectors(expr)):
            return picked
        if expr.op is Op.EQUAL and (is_that_lane := self._picks_a_lane(*expr.args)):
            return is_that_lane
        if self.skewed is not None:
            return expr.with_args(self._spread[arg] for arg in expr.args)
        if expr.op is Op.RANDOM and (shared := self._random_in_run(*expr.args)):
            return shared
        divisor = positive_divisor(expr)
        if expr.op is Op.FLOOR_DIVIDE and divisor and divisor % self.width == 0 and self._run(expr.args[0]) == (0, []):
            return expr
        return expr.with_args(self._spread[arg] for arg in expr.args)

    def _picks_a_lane(self, *sides: Expr) -> Expr | None:
        """`index == label[m]` then costs each lane one comparison of 32 bits."""
        others = [side for side in sides if not side.uses(self.index)]
        if self.index not in sides or not others or not accesses(*others):
            return None
        distance = make.apply(Op.SUBTRACT, others[0], self.index)
        return make.apply(Op.EQUAL, LANE, make.apply(Op.MIN, make.apply(Op.MAX, distance, -1), self.width))

    def _from_vectors(self, read: Expr) -> Expr | None:
        """The lanes' elements, from the vectors that cover them."""
        *outer, last = read.args
        stride = stride_along(last, self.index) or 1
        dense = last if stride == 1 else (polynomial(last) - polynomial(self.index) * (stride - 1)).expr()
        if (shift := self._shift(read.tensor, (*outer, dense), may_shift=True, has_gaps=stride > 1)) is None:
            return None
        steps = range(0, shift + stride * (self.width - 1) + 1, self.width)
        starts = [(polynomial(last) + (step - shift)).expr() for step in steps]
        loads = [node(Form.VECTOR, read.dtype, *outer, start, value=read.tensor) for start in starts]
        return node(Form.LANE, read.dtype, *loads, make.apply(Op.ADD, make.apply(Op.MULTIPLY, stride, LANE), shift))

    def _random_in_run(self, seed: Expr, position: Expr) -> Expr | None:
        """Lanes with neighbouring positions share calls of Philox: one fewer, if the first is a multiple of four."""
        if position.dtype is not I64 or seed.uses(self.index):
            return None
        if (polynomial(position) - polynomial(self.index)).expr().uses(self.index):
            return None
        run = self._run(position) if self.width % _WORDS_OF_PHILOX == 0 else None
        if run and run[0] % _WORDS_OF_PHILOX == 0:
            self.needs += run[1]
            position = make.apply(Op.BIT_AND, position, -_WORDS_OF_PHILOX)  # the same, but the compiler can see it
        return make.apply(Op.RANDOM_IN_RUN, seed, position, LANE)

    def _shift(
        self, tensor: Tensor, subscripts: tuple[Expr, ...], may_shift: bool, has_gaps: bool = False
    ) -> int | None:
        """How far past an aligned vector the lanes' elements start, if they are neighbours in memory."""
        if self.skewed is not None and tensor not in self.skewed:
            return None
        run = (
            self._run(subscripts[-1]) if subscripts and tensor.dtype.bits * self.width <= 8 * MAX_VECTOR_BYTES else None
        )
        if run is None or (run[0] and not may_shift) or any(self.spread(s).uses(LANE) for s in subscripts[:-1]):
            return None
        shift, needs = run
        # A vector must be all in or all out.
        if shift or has_gaps or not self.facts.within(subscripts[-1], tensor.shape[-1]):
            needs.append(_divides(self.width, tensor.shape[-1]))
        if make.FALSE in needs:
            return None
        self.needs += needs
        self.vectors[tensor] = self.width
        return shift

    def _run(self, subscript: Expr) -> tuple[int, list[Expr]] | None:
        """If the subscript counts up with the lanes: its start modulo the width, and what that needs of the sizes."""
        needs: list[Expr] = []
        steps = 0
        for monomial, coefficient in polynomial(subscript).terms.items():
            if any(self.spread(atom).uses(LANE) for atom in monomial if atom is not subscript) or (
                monomial == (subscript,) and subscript.uses(self.index)
            ):
                if coefficient != 1 or len(monomial) > 1 or not self._counts_up(monomial[0], needs):
                    return None
                steps += 1
            elif monomial:
                known = make.product([make.const(abs(coefficient)), *filter(is_size, monomial)])
                if not self.facts.is_multiple(known, self.width):
                    needs.append(make.divides(self.width, known))
        return (polynomial(subscript).constant % self.width, needs) if steps == 1 and make.FALSE not in needs else None

    def _counts_up(self, atom: Expr, needs: list[Expr]) -> bool:
        if atom.op is Op.MODULO and is_size(atom.args[1]) and (run := self._run(atom.args[0])) and run[0] == 0:
            modulus = atom.args[1]
            wanted = [*run[1], make.divides(self.width, modulus), make.apply(Op.LESS, 0, modulus)]
            needs += [need for need in wanted if need is not make.TRUE]
            return True
        return atom is self.index


def _divides(width: int, extent: Expr) -> Expr:
    """False for such as `2 * N + 1`."""
    value = polynomial(extent)
    step = math.gcd(width, *(coefficient for monomial, coefficient in value.terms.items() if monomial))
    return make.FALSE if value.constant % step else make.divides(width, extent)


def steps_along(subscript: Expr, index: Expr) -> bool:
    """Whether the subscript goes up by one when the index does."""
    if subscript.op is Op.MODULO:
        return steps_along(subscript.args[0], index)
    return polynomial(subscript).terms.get((index,)) == 1


def stride_along(subscript: Expr, index: Expr) -> int | None:
    """How far the subscript goes up when the index does, if vectors are worth loading for that."""
    if steps_along(subscript, index):
        return 1
    stride = polynomial(subscript).terms.get((index,), 0)
    return stride if 1 < stride <= _WIDEST_STRIDE else None


def runs_across(read: Expr, index: Expr) -> bool:
    """Whether the index picks the read's line, and another index runs along it, so that a tile can turn them."""
    if len(read.args) < 2 or read.tensor.dtype.is_packed:
        return False
    *outer, last = read.args
    is_own = last.op is Form.INDEX and not any(subscript.uses(last) for subscript in outer)
    # A tile hangs over the indices' ends, where a subscript from data would be read outside its tensor.
    return is_own and any(subscript.uses(index) for subscript in outer) and not accesses(*outer)


def vector_width(roots: Sequence[Expr], stores: Sequence[Statement], index: Expr, schedule: Schedule) -> int:
    """The elements in one access: the author's, or as many as 16 bytes hold of the widest tensor."""
    reads = [access for access in accesses(*roots) if access.op is Form.READ and access.args]
    moves = steps_along if schedule.vector else stride_along  # an author's width may leave strided reads as they are
    types = [read.tensor.dtype for read in reads if moves(read.args[-1], index)]
    types += [s.target.dtype for s in stores if s.subscripts and steps_along(s.subscripts[-1], index)]
    widest = max(types, key=lambda dtype: dtype.bits, default=None)
    most = 8 * MAX_VECTOR_BYTES // widest.bits if widest else 1
    if schedule.vector is None:
        width = min(most, 16)
        while index.extent.op is Form.CONST and index.extent.integer < 16 * width and index.extent.integer % width:
            width //= 2
        return width
    if schedule.vector & schedule.vector - 1:
        raise schedule.refuse(
            "vector", f"`vector` must be a power of two, not {schedule.vector}", f"use {most}, or leave it out"
        )
    if schedule.vector > (most if widest else 16):
        message = f"a `vector` of {schedule.vector} {widest or 'elements'} is over the limit of 16 bytes"
        raise schedule.refuse("vector", message, f"use {most} or fewer")
    return schedule.vector


def block_threads(schedule: Schedule) -> int | None:
    threads = schedule.thread_count()
    if threads and (threads % 32 or threads > 1024):
        raise schedule.refuse("threads", f"`threads` must be a multiple of 32, up to 1024, not {threads}")
    return threads
