"""What of a row stays in registers from one pass to the next."""

from collections import Counter

from kernloom.language import make
from kernloom.language.kinds import Form
from kernloom.language.tree import Expr, find, walk
from kernloom.plan.costs import instructions
from kernloom.plan.lanes import LANE
from kernloom.plan.reduce.option import ReduceOption

_CACHED_REGISTERS = 32
_COSTLY = 12  # instructions for an element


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


def is_worth_keeping(stages: list[list[Expr]], rows: tuple[Expr, ...]) -> bool:
    """Whether several passes need costly values, and the row takes as many registers as those would."""
    uses = Counter(expr for roots in stages for expr in walk(*roots) if expr.uses(LANE))
    shared = [expr for expr, count in uses.items() if count > 1]
    bits = sum(vector.tensor.dtype.bits for vector in find(Form.VECTOR, *shared) if vector.uses(*rows))
    return bits >= 32 and sum(map(instructions, shared)) >= _COSTLY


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
