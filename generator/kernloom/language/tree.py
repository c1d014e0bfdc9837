"""Typed expressions. Equal expressions are one object, so shared subtrees cost nothing and `is` compares them."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

from kernloom.hardware.dtypes import DType
from kernloom.language.kinds import HALF_BOUND, Accuracy, Along, Form, Op, Reducer
from kernloom.spec.model import Role


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: DType
    shape: tuple["Expr", ...]
    role: Role
    version: int = 0  # how many writes to an updated tensor came before
    unsigned_total: bool = False  # an intermediate that comes from a sum of u32, and so may meet a u64
    distinct: bool = False  # the author promises that those of its entries which lie within an axis differ

    @property
    def rank(self) -> int:
        return len(self.shape)


Payload = bool | int | float | str | Tensor | DType | tuple[DType, DType] | Reducer | Along | Accuracy | None


@dataclass(frozen=True, eq=False, repr=False)
class Expr:
    """`kinds.py` says which payload and operands each `op` has. The properties give the payload with its type."""

    op: Form | Op
    dtype: DType
    args: tuple["Expr", ...]
    value: Payload
    free: frozenset[str]  # names of the indices that no reduction in here binds
    depth: int
    order: bytes  # a sort key that is the same in every process

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(map(repr, [self.value, *self.args][self.value is None :]))})"

    @property
    def tensor(self) -> Tensor:
        assert isinstance(self.value, Tensor)
        return self.value

    @property
    def touches_tensor(self) -> bool:
        return isinstance(self.value, Tensor)

    @property
    def name(self) -> str:
        assert isinstance(self.value, str)
        return self.value

    @property
    def number(self) -> bool | int | float:
        assert isinstance(self.value, int | float)
        return self.value

    @property
    def integer(self) -> int:
        assert isinstance(self.value, int)
        return self.value

    @property
    def cast_to(self) -> DType:
        assert isinstance(self.value, DType)
        return self.value

    @property
    def bitcast_types(self) -> tuple[DType, DType]:
        assert isinstance(self.value, tuple)
        return self.value

    @property
    def reducer(self) -> Reducer:
        assert isinstance(self.value, Reducer)
        return self.value

    @property
    def along(self) -> Along:
        assert isinstance(self.value, Along)
        return self.value

    @property
    def builtin(self) -> Op:
        assert isinstance(self.op, Op)
        return self.op

    @property
    def extent(self) -> "Expr":
        return self.args[0]

    @property
    def body(self) -> "Expr":
        return self.args[0]

    @property
    def bound(self) -> tuple["Expr", ...]:
        return _bound_by(self.op, self.args)

    @property
    def positions(self) -> tuple["Expr", ...]:
        """At which a scan, a sort or a recurrence is read. There is one for each index that it binds."""
        return self.args[1 + len(self.bound) :]

    @property
    def count(self) -> "Expr":
        """Of a loop's terms. It may be negative, which is none."""
        return self.args[2]

    @property
    def step(self) -> "Expr":
        """The index that a scan, a sort or a recurrence runs along."""
        return self.bound[self.along.axis]

    def uses(self, *indices: "Expr") -> bool:
        return any(index.value in self.free for index in indices)

    def with_args(self, args: Iterable["Expr"]) -> "Expr":
        args = tuple(args)
        return self if args == self.args else node(self.op, self.dtype, *args, value=self.value)


_interned: WeakValueDictionary[tuple[Any, ...], Expr] = WeakValueDictionary()


def _bound_by(op: Form | Op, args: tuple[Expr, ...]) -> tuple[Expr, ...]:
    if op in HALF_BOUND:
        return args[1 : 1 + len(args) // 2]
    return args[1:] if op is Form.REDUCE else ()


def node(op: Form | Op, dtype: DType, *args: Expr, value: Payload = None) -> Expr:
    key = (op, dtype, args, repr(value) if op is Form.CONST else value)
    if (found := _interned.get(key)) is None:
        free = frozenset([str(value)] if op is Form.INDEX else ()).union(*(arg.free for arg in args))
        if bound := _bound_by(op, args):
            free -= {index.name for index in bound}
            free = free.union(*(arg.free for arg in args[1 + len(bound) :]))
        label = f"{op} {dtype} {value.name if isinstance(value, Tensor) else value}".encode()
        order = hashlib.blake2b(label + b"".join(arg.order for arg in args), digest_size=8).digest()
        depth = 1 + max((arg.depth for arg in args), default=0)
        found = _interned[key] = Expr(op, dtype, args, value, free, depth, order)
    return found


def is_const(expr: Expr, value: float) -> bool:
    return expr.op is Form.CONST and expr.value == value


def is_guarded(expr: Expr) -> bool:
    """Whether it is `value if condition else 0`."""
    return expr.op is Form.SELECT and is_const(expr.args[2], 0)


def walk(*roots: Expr, skip: Callable[[Expr], bool] | None = None) -> Iterator[Expr]:
    """Each distinct node once, operands first. The operands of a node that `skip` picks are not visited."""
    seen: set[Expr] = set()
    parents: list[Expr] = []
    unvisited = [iter(roots)]  # of the roots, and of each parent's operands
    while unvisited:
        for expr in unvisited[-1]:
            if expr not in seen:
                seen.add(expr)
                if not expr.args or (skip and skip(expr)):
                    yield expr
                else:
                    parents.append(expr)
                    unvisited.append(iter(expr.args))
                    break
        else:
            unvisited.pop()
            if parents:
                yield parents.pop()


def find(op: Form | Op, *roots: Expr) -> list[Expr]:
    return [expr for expr in walk(*roots) if expr.op == op]


def accesses(*roots: Expr) -> list[Expr]:
    """The nodes that touch a tensor."""
    return [expr for expr in walk(*roots) if expr.touches_tensor]


def rewrite(root: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Applies `rule` to every node, after its operands."""
    done: dict[Expr, Expr] = {}
    for expr in walk(root):
        done[expr] = rule(expr.with_args(done[arg] for arg in expr.args))
    return done[root]


def replace_nodes(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    """Swaps whole subtrees, outermost first, with no regard for what binds an index."""
    done: dict[Expr, Expr] = {}
    for expr in walk(root, skip=replacements.__contains__):
        done[expr] = replacements.get(expr) or expr.with_args(done[arg] for arg in expr.args)
    return done[root]


def with_tensors(root: Expr, tensors: Mapping[Tensor, Tensor]) -> Expr:
    """Reads other tensors in the same way."""

    def rule(expr: Expr) -> Expr:
        is_replaced = expr.touches_tensor and expr.tensor in tensors
        return node(expr.op, expr.dtype, *expr.args, value=tensors[expr.tensor]) if is_replaced else expr

    return rewrite(root, rule) if tensors else root


def substitute(root: Expr, values: Mapping[str, Expr]) -> Expr:
    """Gives values to free indices."""
    return _substituted(root, values, {}) if values else root


def _substituted(root: Expr, values: Mapping[str, Expr], memos: dict[frozenset[str], dict[Expr, Expr]]) -> Expr:
    """Nested reductions share what they have done, or a chain of them would take exponential time."""
    done = memos.setdefault(frozenset(values), {})
    for expr in walk(root, skip=lambda e: e in done or bool(e.bound) or e.free.isdisjoint(values)):
        if expr in done:
            continue
        if expr.free.isdisjoint(values):
            done[expr] = expr
        elif expr.op is Form.INDEX:
            done[expr] = values[expr.name]
        elif expr.bound:
            visible = expr.free - {index.name for index in expr.bound}
            outer = {name: value for name, value in values.items() if name in visible}
            rest = (_substituted(arg, values, memos) for arg in expr.positions)
            done[expr] = expr.with_args((_substituted(expr.body, outer, memos), *expr.bound, *rest))
        else:
            done[expr] = expr.with_args(done[arg] for arg in expr.args)
    return done[root]


@lru_cache(maxsize=1 << 12)
def free_indices(root: Expr) -> tuple[Expr, ...]:
    """In the order of their first use."""
    nodes = walk(root, skip=lambda expr: expr.free.isdisjoint(root.free))
    return tuple(index for index in nodes if index.op is Form.INDEX and index.name in root.free)


def distinct_read(subscript: Expr) -> Expr | None:
    """The read of a distinct tensor that the subscript is."""
    read = subscript.body if subscript.op is Form.CAST and subscript.cast_to.bits == 64 else subscript
    return read if read.op is Form.READ and read.tensor.distinct else None


def _indices_given_by(subscript: Expr) -> tuple[Expr, ...]:
    """Those whose values follow from the subscript's, wherever that is inside the tensor."""
    if not (read := distinct_read(subscript)):
        return (subscript,)
    pairs = zip(read.args, read.tensor.shape, strict=True)  # outside, it would read as zero many times
    return read.args if all(at.op is Form.INDEX and at.extent is extent for at, extent in pairs) else ()


@dataclass(frozen=True)
class Statement:
    """`target[subscripts] = value`, for every value of `indices`."""

    target: Tensor
    indices: tuple[Expr, ...]
    subscripts: tuple[Expr, ...]
    value: Expr
    adds: bool = False  # += rather than =
    text: str = ""
    slices: bool = False  # its first index only shares out the terms of a sum, so any other way to share them serves
    # Joins the values that meet, which only a product's epilogue can. LOGSUMEXP sums exp(value - their maximum),
    # MEAN sums (value - their mean) ** 2, and an index counts from the first of them.
    folds: Reducer | None = None
    # Runs in the launch of others that read the same data. A reduction's first index then shares out its terms.
    rides: bool = False
    once_a_group: bool = False  # all columns of a GROUP have the same value and subscripts, so one of them writes
    source: int = field(default=0, compare=False)  # the position in `compute` of the statement that it comes from

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (self.value, *self.subscripts)

    def changed(self, change: Callable[[Expr], Expr]) -> "Statement":
        """With `change` made to its value and to each subscript."""
        return replace(self, value=change(self.value), subscripts=tuple(map(change, self.subscripts)))

    @property
    def unit_axes(self) -> tuple[int, ...]:
        """Those of extent 1 that are written at 0, and so have no index."""
        pairs = enumerate(zip(self.subscripts, self.target.shape, strict=True))
        return tuple(axis for axis, (at, extent) in pairs if is_const(at, 0) and is_const(extent, 1))

    @property
    def spreads(self) -> bool:
        """Whether its subscripts use the counter of its loop, so that each term is added to a place of its own."""
        return self.value.op is Form.LOOP and any(subscript.uses(*self.value.bound) for subscript in self.subscripts)

    @property
    def writes_may_meet(self) -> bool:
        given = {index for subscript in self.subscripts for index in _indices_given_by(subscript)}
        return self.spreads or not given.issuperset(self.indices)

    @property
    def scatters(self) -> bool:
        """Whether two writes might meet, or one fall outside."""
        if self.subscripts == self.indices:
            return False
        units = self.unit_axes
        return tuple(at for axis, at in enumerate(self.subscripts) if axis not in units) != self.indices


def without_dead(statements: Sequence[Statement]) -> list[Statement]:
    live: set[Tensor] = set()
    kept = []
    for statement in reversed(statements):
        if statement.target.role is not Role.INTERMEDIATE or statement.target in live:
            live |= {access.tensor for access in accesses(*statement.expressions)}
            kept.append(statement)
    return kept[::-1]
