"""What of a row stays in registers from one pass to the next."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace

from kernloom.language import make
from kernloom.language.kinds import Form
from kernloom.language.tree import Expr, find, walk
from kernloom.plan.costs import instructions
from kernloom.plan.lanes import LANE, Write
from kernloom.plan.reduce.option import ReduceOption

_CACHED_REGISTERS = 32
_COSTLY, _VERY_COSTLY = 12, 28  # instructions for an element; the second pays for more registers than the row took


def unrolls_for(streamed: ReduceOption, is_short: bool) -> list[int]:
    """How many vectors a thread may keep. A short row has a fixed length."""
    roots = [*(r.term for r in streamed.reductions), *(write.value for write in streamed.element_writes)]
    kept = [vector for vector in find(Form.VECTOR, *roots) if not streamed.rows or vector.uses(*streamed.rows)]
    registers = sum(max(1, vector.tensor.dtype.bits * streamed.width // 32) for vector in kept)
    # Short rows of many tensors come with much work for each row, which more warps hide.
    room = _CACHED_REGISTERS // 2 if is_short and len(kept) > 2 and len(streamed.passes) == 1 else _CACHED_REGISTERS
    most = next((unroll for unroll in (8, 4, 2) if unroll * registers <= room), 1)
    if is_short:
        chunks = make.product(index.extent for index in streamed.columns).integer // streamed.width
        return [min(most, 4, max(1, chunks // 4))]
    return sorted({1, min(most, 4), most})


def saved_by_keeping(
    stages: list[list[Expr]], rows: tuple[Expr, ...], along: Expr = LANE, held: Collection[Expr] = ()
) -> int:
    """The instructions for an element that later passes need not repeat, or 0 if they are not worth the registers."""
    nodes = (expr for roots in stages for expr in walk(*roots, skip=lambda e: e.op is Form.REDUCE or e in held))
    uses = Counter(expr for expr in nodes if expr.uses(along) and expr not in held)
    shared = [expr for expr, count in uses.items() if count > 1]
    reads = find(Form.VECTOR, *shared) if along is LANE else [expr for expr in shared if expr.op is Form.READ]
    is_as_wide = sum(read.tensor.dtype.bits for read in reads if read.uses(*rows)) >= 32
    if sum(map(instructions, shared)) < (_COSTLY if is_as_wide else _VERY_COSTLY):
        return 0
    return sum(instructions(expr) * (uses[expr] - 1) for expr in shared)


def rounded_once(writes: list[Write], terms: list[Expr]) -> list[Write]:
    """A result that the terms read back, rounded, is written from that same value, which may then be held."""
    read_back = set(find(Form.CAST, *terms))
    rounded = [make.cast(write.value, write.store.target.dtype) for write in writes]
    return [
        replace(write, value=value) if value in read_back and not write.store.adds else write
        for write, value in zip(writes, rounded, strict=True)
    ]


def held_values(stages: list[list[Expr]]) -> list[list[Expr]]:
    """For each stage, the costly values that it is the first of several to need, and that wait for no reduction."""
    uses = Counter(expr for roots in stages for expr in walk(*roots) if expr.uses(LANE))

    def is_shared(expr: Expr) -> bool:
        return uses[expr] > 1 and not find(Form.VARIABLE, expr)

    def is_costly(value: Expr) -> bool:
        return sum(instructions(expr) for expr in walk(value) if expr.uses(LANE)) >= _COSTLY

    return [list(filter(is_costly, values)) for values in _first_needed(stages, is_shared)]


def rounded_values(stages: list[list[Expr]]) -> list[list[Expr]]:
    """For each stage, the 16-bit values that follow from a result, and that later ones take in place of vectors."""
    uses = Counter(expr for roots in stages for expr in find(Form.CAST, *roots))

    def frees_registers(expr: Expr) -> bool:
        is_narrow = uses[expr] > 1 and expr.cast_to.is_float and expr.cast_to.bits == 16
        return is_narrow and len(find(Form.VECTOR, expr)) > 1 and bool(find(Form.VARIABLE, expr))

    return _first_needed(stages, frees_registers)


def _first_needed(stages: list[list[Expr]], is_shared: Callable[[Expr], bool]) -> list[list[Expr]]:
    """For each stage, the largest such values that no earlier one has."""
    held: list[list[Expr]] = []
    for roots in stages:
        largest = filter(is_shared, walk(*roots, skip=lambda expr: is_shared(expr) or expr.op is Form.LOOP))
        held.append([value for value in largest if not any(value in each for each in held)])
    return held


def cached_vectors(stages: list[list[Expr]], rows: tuple[Expr, ...], has_room: bool) -> list[list[Expr]]:
    """For each stage, the vectors to load before it. All that can go first do, so a row waits for memory once."""
    cached: list[list[Expr]] = [[] for _ in stages]
    seen: set[Expr] = set()
    for stage, roots in enumerate(stages):
        for vector in find(Form.VECTOR, *roots):
            # What all rows share comes from cache, and is not worth registers.
            if vector in seen or (stage > 0 and not has_room and not (rows and vector.uses(*rows))):
                continue
            seen.add(vector)
            cached[stage if find(Form.VARIABLE, vector) else 0].append(vector)
    return cached
