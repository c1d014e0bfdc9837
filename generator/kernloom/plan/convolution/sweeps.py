"""Shares each pass over a convolution's tile among the block's threads."""

import math
from dataclasses import replace

from kernloom.language import make
from kernloom.language.algebra import polynomial
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, Tensor, accesses, find
from kernloom.plan.convolution.option import ConvolutionOption, Line, Sweep
from kernloom.plan.convolution.passes import Pass
from kernloom.plan.costs import code_size
from kernloom.plan.epilogue import hoisted
from kernloom.plan.fusion import expressions_of
from kernloom.plan.lanes import LANE, Lanes, Write, vector_width
from kernloom.plan.model import Target
from kernloom.spec.model import Schedule

_MOST_UNROLLED = 1024  # instructions of a pass
_MOST_LINES = 4  # of reads; each takes two registers


def _power_of_two_below(count: int) -> int:
    return 1 << max(count, 1).bit_length() - 1


def _line(name: str, tensor: Tensor, subscripts: tuple[Expr, ...], column: Expr, is_vector: bool) -> Line | None:
    axes = [axis for axis, subscript in enumerate(subscripts) if subscript.uses(column)]
    is_plain = not (tensor.dtype.is_packed or accesses(*subscripts) or find(Form.VARIABLE, *subscripts))
    if len(axes) != 1 or not is_plain or any(subscript.uses(LANE) for subscript in subscripts):
        return None
    steps_by_one = not (polynomial(subscripts[axes[0]]) - polynomial(column)).expr().uses(column)
    return Line(name, tensor, subscripts, axes[0], is_vector) if steps_by_one else None


def _lines(writes: list[Write], column: Expr, width: int) -> tuple[list[Line | None], dict[Expr, Line]]:
    written = [_line(f"to{n}", w.store.target, w.subscripts, column, width > 1) for n, w in enumerate(writes)]
    read: dict[Expr, Line] = {}
    for access in accesses(*(write.value for write in writes)):
        line = _line(f"from{len(read)}", access.tensor, access.args, column, access.op is Form.VECTOR)
        if line and len(read) < _MOST_LINES:
            read[access] = line
    return written, read


def _sweep(source: Pass, option: ConvolutionOption, lanes: Lanes) -> Sweep:
    space, width, label = source.space, lanes.width, f"pass{len(option.sweeps)}_column"
    values, early = hoisted([s.value for s in source.stores], label, (space.column,), space.positions, set(source.sums))
    stores = [replace(store, value=value) for store, value in zip(source.stores, values, strict=True)]
    columns = option.columns // source.column_window
    positions = max(1, option.run * option.phases // math.prod(source.windows))
    affordable = int(_MOST_UNROLLED / (code_size(stores) + 4 * len(source.sums)))
    at_once = _power_of_two_below(min(affordable, 32 if width > 1 else 16) // width)
    if along_columns := stores[0].subscripts[-1].uses(lanes.index):
        column_lanes = min(columns, 32) // width
    else:
        column_lanes = min(_power_of_two_below(option.threads // positions), columns, option.threads // 16)
    unroll = min(at_once, columns // (column_lanes * width))
    writes = [lanes.write(store) for store in stores]
    return Sweep(source, along_columns, column_lanes, width, unroll, writes, *_lines(writes, lanes.index, width), early)


def plan_sweeps(option: ConvolutionOption, vectors: bool, target: Target) -> None:
    """With `vectors`, results that lie channels last are stored 16 bytes at a time."""
    for source in option.layer.passes:
        column, stores, width = source.space.column, source.stores, 1
        if vectors and stores[0].subscripts[-1].uses(column) and len(source.sums) <= 4 and source.column_window == 1:
            width = min(vector_width(expressions_of(stores), stores, column, Schedule()), 8)
        lanes = Lanes(column, width, target.facts)
        option.sweeps.append(_sweep(source, option, lanes))
        is_whole = make.divides(width, column.extent) if width > 1 else make.TRUE
        option.needs = make.conjunction([*make.terms_of(Op.AND, option.needs), *lanes.needs, is_whole])
        option.vectors |= lanes.vectors
