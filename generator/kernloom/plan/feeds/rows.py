"""Feeds that fill padded rows, each from wherever its subscripts point."""

from dataclasses import dataclass, replace

from kernloom.hardware.dtypes import DType
from kernloom.language import make
from kernloom.language.tree import Expr, Tensor, is_guarded
from kernloom.plan.feeds.feed import Feed, Request
from kernloom.plan.model import Target
from kernloom.plan.products import stored_read
from kernloom.plan.structs import Settings, round_up
from kernloom.plan.views import span_of


@dataclass(frozen=True, kw_only=True)
class RowsRequest(Request):
    value: Expr
    dtype: DType
    line: Expr | None  # the index that the main loop steps along; None if the operand is fetched once
    column: Expr
    rows: int
    pitch: int  # of a row in shared memory
    target: Target
    aligned: dict[tuple[Tensor, int], Tensor]  # so far, in this kernel: each tensor with one axis made contiguous


@dataclass(frozen=True)
class RowRead:
    read: Expr
    axis: int  # the contiguous one
    guard: Expr  # the row is zero where this fails
    repacks: Tensor | None = None  # that the tensor of `read` stands for, unless an earlier feed has seen to that


@dataclass(frozen=True)
class RowsFeed(Feed):
    template = "feeds/rows"
    engine = "cp.async"
    request: RowsRequest
    row: RowRead

    @property
    def is_narrow(self) -> bool:
        """Its bytes are widened in registers."""
        return self.request.dtype.bytes == 1

    @property
    def stage_bytes(self) -> int:
        return self.request.rows * self.request.pitch

    @property
    def settings(self) -> Settings:
        request = self.request
        row_bytes = request.column.extent.integer * request.dtype.bytes
        return {"rows": request.rows, "bytes": row_bytes, "padded": round_up(row_bytes, 32), "pitch": request.pitch}

    @property
    def expressions(self) -> list[Expr]:
        return [self.row.read, self.row.guard]


def row_read(request: RowsRequest) -> RowRead | None:
    """None unless the operand is stored, and each of its rows is one run that starts on 16 bytes."""
    value, guard, facts = request.value, make.TRUE, request.target.facts
    if is_guarded(value) and not value.args[0].uses(request.column):
        guard, value = value.args[:2]
    read = stored_read(value, request.dtype)
    span = read and span_of(read.tensor, read.args, request.column, facts)
    if not (read and span and facts.is_multiple(span.offset, 16 // request.dtype.bytes)):
        return None
    return RowRead(read, span.axis, guard)


def aligned(row: RowRead, request: RowsRequest) -> RowRead:
    """The same, from a tensor that the launcher has checked or repacked."""
    tensor = row.read.tensor
    is_first = (tensor, row.axis) not in request.aligned
    if is_first:
        request.aligned[tensor, row.axis] = replace(tensor, name=request.target.fresh_name(f"{tensor.name}_aligned"))
    read = make.read(request.aligned[tensor, row.axis], row.read.args)
    return replace(row, read=read, repacks=tensor if is_first else None)
