"""Gives a thread several rows of a map, where those share their loads or their arithmetic."""

from dataclasses import replace

from kernloom.language import make
from kernloom.language.builtins import BUILTINS
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, find, walk
from kernloom.plan.fusion import with_values
from kernloom.plan.lanes import LANE, Lanes
from kernloom.plan.map.option import MapOption
from kernloom.plan.model import Target

_BLOCKED_ROWS = 4
_MOST_BLOCKED_BYTES = 256  # that a thread loads
_LOAD_EFFORT: dict[Form | Op, int] = {Form.VECTOR: 4, Form.READ: 24}  # a read for each lane meets many lines


def by_several_rows(plain: MapOption, target: Target) -> MapOption | None:
    """Each thread takes several neighbouring rows, if they share much of their work, as in a convolution."""
    if len(plain.indices) < 2 or plain.width == 1:
        return None
    row, last = plain.indices[-2:]
    if not all((row, row.extent) in zip(store.subscripts, store.target.shape, strict=True) for store in plain.stores):
        return None  # rows past the end are dropped only by falling outside the tensor
    block = make.index(row.name, make.ceil_divide(row.extent, _BLOCKED_ROWS))
    indices = (*plain.indices[:-2], block, last)
    lanes, writes = Lanes(last, plain.width, target.facts), []
    for step in range(_BLOCKED_ROWS):
        position = make.apply(Op.ADD, make.apply(Op.MULTIPLY, _BLOCKED_ROWS, block), step)
        for store in plain.stores:
            moved = with_values(store, {row.name: position}, store.indices, target.facts)
            writes.append(replace(lanes.write(moved), suffix=str(step)))
        values = [write.value for write in writes]
        loaded = sum(vector.tensor.dtype.bits * plain.width // 8 for vector in find(Form.VECTOR, *values))
        if not 0 < loaded <= _MOST_BLOCKED_BYTES:
            return None
    if _effort(values) > 0.62 * _BLOCKED_ROWS * _effort([write.value for write in plain.writes]):
        return None
    return replace(
        plain,
        name=f"{plain.name}_by_{_BLOCKED_ROWS}_rows",
        when=make.apply(Op.AT_MOST, 2 * _BLOCKED_ROWS, row.extent),
        needs=make.conjunction([*lanes.needs, make.divides(plain.width, last.extent)]),
        threads=128,
        indices=indices,
        unroll=1,
        writes=writes,
        tail=[],
    )


def _effort(values: list[Expr]) -> int:
    """Roughly the instructions for each element."""
    nodes = [expr for expr in walk(*values) if expr.op is Form.VECTOR or (expr.dtype.is_float and expr.uses(LANE))]
    costly = [expr for expr in nodes if isinstance(expr.op, Op) and BUILTINS[expr.op].ulps > 1]
    return 1 + sum(10 if expr in costly else _LOAD_EFFORT.get(expr.op, 1) for expr in nodes)
