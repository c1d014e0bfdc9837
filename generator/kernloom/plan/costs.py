"""What a launch moves and computes at given sizes, and roughly how long an H100 takes over it.

The planner compares plans by these figures. Which tiling a call takes is up to `native/host/cost_model.cpp`.
"""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from kernloom.language import make
from kernloom.language.algebra import evaluate, positive_divisor
from kernloom.language.builtins import BUILTINS
from kernloom.language.kinds import Form, Op, Reducer
from kernloom.language.tree import Expr, Statement, Tensor, accesses, find, free_indices, walk
from kernloom.plan.factors import has_two_sides
from kernloom.plan.lanes import runs_across, steps_along
from kernloom.plan.limits import limited
from kernloom.spec.model import Role

Sizes = Mapping[str, int]

MULTIPROCESSORS = 132
BYTES_PER_MICROSECOND = 3.0e6
OPERATIONS_PER_MICROSECOND = 3.0e7  # 132 multiprocessors of 128 lanes at 1.75 GHz
PRODUCTS_PER_MICROSECOND = 8.0e8  # in 16 bits
LAUNCH_MICROSECONDS = 2.0

CLEAR_GAIN = 1.25  # estimates that are closer than this do not justify another launch
MOST_INSTRUCTIONS = 600  # for one element. A thread holds up to 32, and ptxas' time grows faster than the code

USUAL_RANGE = make.const(32)  # terms of a range from data, of which the sizes say nothing

_LANES = 8  # the elements of a vector, which share the work that is the same for them all
_ROWS = 4  # that a thread of a map takes, if they share much of their work
_UNCOALESCED_LOAD = 32  # in operations: each thread of a warp asks for a sector of its own
_UNCOALESCED_STORE = 400  # not fitted: each thread writes a part of a sector of its own
_STAGED_LOAD = 3  # through a tile in shared memory
LONGEST_KEPT_ROW = 1 << 18
_LONGEST_CACHED_COLUMN = 2048  # L2 keeps so much of the columns that all blocks are at
_SHORT_EPILOGUE = 35  # operations. On an H100, longer epilogues of products took about the cube of their length
_OPERATIONS: dict[Form | Op, int] = {
    **dict.fromkeys((Form.CAST, Form.BITCAST, Form.SELECT, Form.READ, Form.PREVIOUS), 1),
    Form.GROUP: 2,
    Form.SCAN: 6,
    Form.SEGMENT: 20,
    Form.SORT: 60,
}
_LONGEST_SORTED_ON_CHIP, _RADIX_BYTES = 8192, 12  # for each byte of a key, its item is written and read again
_KEY_OPERATIONS = 6  # to order the bits of a key, and hold it against a selection's bar
_SOFTMAX_OPERATIONS = 6  # for each score of attention
_NARROWEST_STEP, _CLOCKS_FOR_A_COLUMN = 22, 0.75  # for 16 terms at 64 positions of a convolution
_PATCH_OPERATIONS = 8  # for each element that passes through its shared memory


@dataclass(frozen=True)
class Work:
    bytes: float = 0  # to and from the device's memory
    operations: float = 0  # on the ordinary cores
    products: float = 0  # operations on the tensor cores
    launches: int = 0

    def __add__(self, other: "Work") -> "Work":
        return Work(
            self.bytes + other.bytes,
            self.operations + other.operations,
            self.products + other.products,
            self.launches + other.launches,
        )

    @property
    def moving_microseconds(self) -> float:
        return self.bytes / BYTES_PER_MICROSECOND

    @property
    def computing_microseconds(self) -> float:
        return self.operations / OPERATIONS_PER_MICROSECOND + self.products / PRODUCTS_PER_MICROSECOND

    @property
    def microseconds(self) -> float:
        return max(self.moving_microseconds, self.computing_microseconds) + self.launches * LAUNCH_MICROSECONDS


def usual_extent(index: Expr) -> Expr:
    return USUAL_RANGE if index.extent is make.ENDLESS else index.extent


def points(indices: Iterable[Expr], sizes: Sizes) -> float:
    return math.prod(float(max(0, evaluate(usual_extent(index), sizes))) for index in set(indices))


def elements(tensor: Tensor, sizes: Sizes) -> float:
    return math.prod(float(max(0, evaluate(extent, sizes))) for extent in tensor.shape)


def bytes_of(tensor: Tensor, sizes: Sizes) -> float:
    return elements(tensor, sizes) * tensor.dtype.bits / 8


def terms_in(reduction: Expr, sizes: Sizes) -> float:
    return points((*free_indices(reduction), *reduction.bound), sizes)


def _terms_multiplied(total: Expr, sizes: Sizes) -> float:
    """Batches with limits of their own are taken to share the axis out."""
    found = limited(total)
    shared = [index for index in free_indices(total) if found and index.name in found[1].free]
    return terms_in(total, sizes) / max(points(shared, sizes), 1)


def instructions(expr: Expr) -> int:
    """For this node alone."""
    if not isinstance(expr.op, Op):
        return _OPERATIONS.get(expr.op, 0)
    count = BUILTINS[expr.op].instructions
    if positive_divisor(expr) or expr.value is not None:  # by a constant, or approximated
        count = min(count, BUILTINS[expr.op].fast_instructions)
    return 2 * count if expr.args[0].dtype.bits > 32 else count


def traffic(stores: Sequence[Statement], sizes: Sizes) -> dict[Tensor, float]:
    """The bytes of each tensor that the stores read and write. The caches are trusted with what is read again."""
    read: Counter[Tensor] = Counter()
    for access in accesses(*(expr for store in stores for expr in store.expressions)):
        is_searched = access.op is Form.SEGMENT
        read[access.tensor] += int(
            elements(access.tensor, sizes) if is_searched else points(free_indices(access), sizes)
        )
    touched = {tensor: min(count, elements(tensor, sizes)) for tensor, count in read.items()}
    for store in stores:
        written = min(points(store.indices, sizes), elements(store.target, sizes))
        touched[store.target] = touched.get(store.target, 0) + written * (1 + store.adds)
    return {tensor: count * tensor.dtype.bits / 8 for tensor, count in touched.items()}


def _is_vector_read(read: Expr, fastest: Expr) -> bool:
    """A strided read is priced as single loads, though it may take vectors, since most of each is dropped."""
    *outer, last = read.args
    return steps_along(last, fastest) and not any(subscript.uses(fastest) for subscript in outer)


def _load_operations(read: Expr, fastest: Expr, in_a_map: bool) -> float:
    address = 2 + 2 * len(read.args)
    if not read.uses(fastest):
        return address / _LANES
    if _is_vector_read(read, fastest):
        return 1 + address / _LANES
    if (in_a_map and runs_across(read, fastest)) or all(subscript.op is Form.INDEX for subscript in read.args):
        return _STAGED_LOAD
    across_rows = any(subscript.uses(fastest) for subscript in read.args[:-1])
    return 2 * address + _UNCOALESCED_LOAD * across_rows


def operations_at_a_point(roots: Sequence[Expr], fastest: Expr | None = None, row: Expr | None = None) -> float:
    """Outside any reduction, where a thread takes neighbours along `fastest`, and a few along `row`."""
    nodes = list(walk(*roots, skip=lambda e: e.op is Form.REDUCE))
    if fastest is None:
        return sum(map(instructions, nodes))

    def is_per_vector(expr: Expr) -> bool:
        return not expr.uses(fastest) or (expr.op is Form.READ and _is_vector_read(expr, fastest))

    per_element = set(walk(*roots, skip=lambda e: e.op is Form.REDUCE or is_per_vector(e)))
    total = 0.0
    for expr in (each for each in nodes if each.free):
        if expr.op is Form.READ:
            count = _load_operations(expr, fastest, in_a_map=row is not None)
        else:
            count = instructions(expr) / (1 if expr in per_element and expr.uses(fastest) else _LANES)
        total += count / _ROWS if row and not expr.uses(row) else count
    return total


def _store_loops(stores: Sequence[Statement]) -> dict[tuple[Expr, ...], float]:
    """The indices of each loop outside the reductions, with its operations at each point."""
    loops: dict[tuple[Expr, ...], list[Expr]] = {}
    for store in stores:
        loops.setdefault(store.indices, []).extend(store.expressions)
    return {indices: 1 + operations_at_a_point(roots, *reversed(indices[-2:])) for indices, roots in loops.items()}


def _fastest_index(reduction: Expr) -> Expr:
    """Its vectors run along the reduced axis or across it, whichever suits the reads."""
    outside_others = walk(reduction.body, skip=lambda expr: expr.op is Form.REDUCE)
    last_axes = [read.args[-1] for read in outside_others if read.op is Form.READ and read.uses(*reduction.bound)]
    across = [index for index in free_indices(reduction) if any(steps_along(axis, index) for axis in last_axes)]
    return min((reduction.bound[-1], *across[:1]), key=lambda index: operations_at_a_point([reduction.body], index))


@lru_cache(maxsize=1 << 10)
def _operations_for_a_term(reduction: Expr) -> float:
    return 1 + operations_at_a_point([reduction.body], _fastest_index(reduction))


def _reductions_in(stores: Sequence[Statement]) -> list[Expr]:
    return find(Form.REDUCE, *(expr for store in stores for expr in store.expressions))


def code_size(stores: Sequence[Statement]) -> float:
    """Roughly the instructions that a launch holds for one element."""
    return sum(_store_loops(stores).values()) + sum(map(_operations_for_a_term, _reductions_in(stores)))


def scalar_reads(statement: Statement) -> list[Expr]:
    """Those of a lowered statement that cannot be vectors."""
    value = statement.value
    fastest = [_fastest_index(value)] if value.op is Form.REDUCE else statement.indices[-1:]
    reads = [read for read in find(Form.READ, value) if read.uses(*fastest)]
    costly = [read for read in reads if _load_operations(read, fastest[0], value.op is not Form.REDUCE) > _STAGED_LOAD]
    return [read for read in costly if not _is_vector_read(read, fastest[0])]


def _attention_work(reductions: list[Expr], sizes: Sizes) -> Work:
    """Its scores stand in the maximum, in the total and in the weighted sum, and are computed once."""
    top = next(reduction for reduction in reductions if reduction.reducer is Reducer.MAX)
    scores = terms_in(top, sizes)
    dot = find(Form.REDUCE, top.body)[-1]
    weighted = max(terms_in(reduction, sizes) for reduction in reductions if top in set(walk(reduction)))
    each = _SOFTMAX_OPERATIONS + operations_at_a_point([top.body], top.bound[-1]) / 2
    # The softmax of one tile runs under the products of another.
    products = 2 * (terms_in(dot, sizes) + weighted)
    hidden = products * OPERATIONS_PER_MICROSECOND / PRODUCTS_PER_MICROSECOND
    return Work(operations=max(0, scores * each - hidden / 2), products=products)


def store_operations(stores: Sequence[Statement], sizes: Sizes) -> float:
    return sum(points(indices, sizes) * each for indices, each in _store_loops(stores).items())


def convolution_work(positions: float, columns: float, taps: float, channels: float) -> Work:
    """Shared memory is its limit, with few channels above all. What that adds is counted as ordinary operations."""
    products = 2 * positions * columns * taps * channels
    depth = taps * (math.ceil(channels / 8) * 8 if channels > 4 else 1.5 * channels)
    clocks = positions / 64 * depth / 16 * max(_NARROWEST_STEP, _CLOCKS_FOR_A_COLUMN * columns)
    waiting = clocks * 128 - products * OPERATIONS_PER_MICROSECOND / PRODUCTS_PER_MICROSECOND
    return Work(operations=waiting + positions * (columns + channels) * _PATCH_OPERATIONS, products=products)


def depthwise_work(results: float, taps: float) -> Work:
    return Work(operations=results * (2 * taps + 2 * _PATCH_OPERATIONS))


def work_of(family: str, stores: Sequence[Statement], sizes: Sizes) -> Work:
    """One launch of the family, whose stores hold their reductions. Attention counts every score, masked or not."""
    if any(store.rides for store in stores):
        hosts = work_of(family, [store for store in stores if not store.rides], sizes)
        return replace(hosts, bytes=sum(traffic(stores, sizes).values()))
    loops = _store_loops(stores)
    if family == "matmul":
        loops = {indices: each * max(1, each / _SHORT_EPILOGUE) ** 2 for indices, each in loops.items()}
    operations = sum(points(indices, sizes) * each for indices, each in loops.items())
    work = Work(sum(traffic(stores, sizes).values()), operations, launches=1)
    reductions = _reductions_in(stores)
    if family == "attention":
        return work + _attention_work(reductions, sizes)
    if family == "matmul":
        return work + Work(products=2 * sum(_terms_multiplied(reduction, sizes) for reduction in reductions))
    work += _sequences_work(stores, sizes) + Work(operations=_crossing_stores(stores, sizes) * _UNCOALESCED_STORE)
    summing = sum(terms_in(each, sizes) * _operations_for_a_term(each) for each in reductions)
    return work + Work(_bytes_read_again(stores, sizes) if reductions else 0, summing)


def _crossing_stores(stores: Sequence[Statement], sizes: Sizes) -> float:
    """The elements that are contiguous along another index than an earlier store's, whose threads they share."""
    fastest: dict[frozenset[Expr], tuple[Expr, ...]] = {}
    elements = 0.0
    for store in stores:
        first_seen = fastest.setdefault(frozenset(store.indices), store.indices[-1:])
        if first_seen != store.indices[-1:]:
            elements += points(store.indices, sizes)
    return elements


def _sequences_work(stores: Sequence[Statement], sizes: Sizes) -> Work:
    """What loops and sorts do beyond the work at each point of the result."""
    work = Work()
    for expr in walk(*(root for store in stores for root in store.expressions)):
        if expr.op is Form.LOOP:
            work += Work(operations=terms_in(expr, sizes) * (1 + operations_at_a_point([expr.body]) / 4))
        elif expr.op is Form.SORT:
            keys = points({*free_indices(expr.body), *expr.bound}, sizes)
            kept = points(free_indices(expr.positions[expr.along.axis]), sizes)
            passes = make.stored_type(expr.body).bytes if kept > _LONGEST_SORTED_ON_CHIP // 4 else 0
            is_long = points([expr.step], sizes) > _LONGEST_SORTED_ON_CHIP
            work += Work(keys * passes * is_long * _RADIX_BYTES, keys * _KEY_OPERATIONS)
    return work


def _reads_along(reduction: Expr) -> list[Expr]:
    return [read for read in find(Form.READ, reduction.body) if read.uses(*reduction.bound)]


def _bytes_read_again(stores: Sequence[Statement], sizes: Sizes) -> float:
    """A row that no cluster can keep is read once for each pass. A softmax's two reductions make one."""

    def is_read_again(reduction: Expr) -> bool:
        runs_down_columns = not any(read.args[-1].uses(*reduction.bound) for read in _reads_along(reduction))
        return points(reduction.bound, sizes) > (_LONGEST_CACHED_COLUMN if runs_down_columns else LONGEST_KEPT_ROW)

    long = list(filter(is_read_again, _reductions_in(stores)))
    if not long:
        return 0
    rows = {index.name for index in free_indices(long[0])}
    passes = {len(find(Form.REDUCE, each.body)) for each in long if each.body.op is not Op.EXP_BELOW}
    elements = [store.value for store in stores if len(store.indices) > len(rows)]
    writes_early = len(passes) == 1 and not find(Form.REDUCE, *elements)
    rereads = len(passes) - 1 + (bool(elements) and not writes_early)
    return rereads * sum(bytes_of(tensor, sizes) for tensor in {read.tensor for read in _reads_along(long[0])})


def times_of(statements: Sequence[Statement], sizes: Sequence[Sizes]) -> list[float]:
    """At each of the sizes, if each lowered statement is a launch on the ordinary cores."""
    return [sum(work_of("reduce", [statement], each).microseconds for statement in statements) for each in sizes]


def slowdown(times: Sequence[float], instead_of: Sequence[float]) -> float:
    """Over several sizes, of which a small one counts as much as a large one."""
    return statistics.geometric_mean((1 + a) / (1 + b) for a, b in zip(times, instead_of, strict=True))


def least_work(statements: Sequence[Statement], sizes: Sizes) -> Work:
    """What an author's statements ask for: each value is computed once, and only the declared tensors move."""
    moved = sum(count for tensor, count in traffic(statements, sizes).items() if tensor.role is not Role.INTERMEDIATE)
    work = Work(moved, launches=1) + _sequences_work(statements, sizes)
    for statement in statements:
        in_subscripts = set(walk(*(arg for access in accesses(statement.value) for arg in access.args)))
        products = [total for total in find(Form.REDUCE, statement.value) if has_two_sides(total)]
        for expr in walk(statement.value, skip=products.__contains__):
            if expr in products:
                work += Work(products=2 * _terms_multiplied(expr, sizes))
            elif expr.op in (Form.REDUCE, Form.SOFTMAX):
                exponential = expr.op is Form.SOFTMAX or expr.reducer is Reducer.LOGSUMEXP
                work += Work(operations=terms_in(expr, sizes) * (_SOFTMAX_OPERATIONS if exponential else 1))
            elif expr.free and expr not in in_subscripts:
                work += Work(operations=points(free_indices(expr), sizes) * instructions(expr))
    return work
