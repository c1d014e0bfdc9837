"""What of a row stays in registers from one pass to the next."""

from collections import Counter

from kernloom.language import make
from kernloom.language.kinds import Form
from kernloom.language.tree import Expr, find, walk
from kernloom.plan.costs import instructions
from kernloom.plan.lanes import LANE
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


def saved_by_keeping(stages: list[list[Expr]], rows: tuple[Expr, ...], along: Expr = LANE) -> int:
    """The instructions for an element that later passes need not repeat, or 0 if they are not worth the registers."""
    nodes = (expr for roots in stages for expr in walk(*roots, skip=lambda expr: expr.op is Form.REDUCE))
    uses = Counter(expr for expr in nodes if expr.uses(along))
    shared = [expr for expr, count in uses.items() if count > 1]
    reads = find(Form.VECTOR, *shared) if along is LANE else [expr for expr in shared if expr.op is Form.READ]
    is_as_wide = sum(read.tensor.dtype.bits for read in reads if read.uses(*rows)) >= 32
    if sum(map(instructions, shared)) < (_COSTLY if is_as_wide else _VERY_COSTLY):
        return 0
    return sum(instructions(expr) * (uses[expr] - 1) for expr in shared)


def row_scalars(stages: list[list[Expr]], columns: tuple[Expr, ...]) -> list[Expr]:
    """The single elements that several passes read. If each loaded its own, it would also repeat what follows."""
    reads = Counter(read for roots in stages for read in find(Form.READ, *roots))
    shared = [read for read, count in reads.items() if count > 1]
    return [read for read in shared if not find(Form.VARIABLE, read) and not read.uses(LANE, *columns)]


def cached_vectors(stages: list[list[Expr]], rows: tuple[Expr, ...], early: bool) -> list[list[Expr]]:
    cached: list[list[Expr]] = [[] for _ in stages]
    seen: set[Expr] = set()
    for stage, roots in enumerate(stages):
        for vector in find(Form.VECTOR, *roots):
            # What only the writes read, and all rows share, comes from cache and is not worth registers.
            is_shared = stage == len(stages) - 1 and not early and not (rows and vector.uses(*rows))
            if vector not in seen and not is_shared:
                seen.add(vector)
                cached[0 if early and not find(Form.VARIABLE, vector) else stage].append(vector)
    return cached
