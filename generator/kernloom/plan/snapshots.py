"""Copies aside a version of an updated tensor that is read while it is replaced, or afterwards."""

from collections.abc import Sequence
from dataclasses import replace

from kernloom.language import make
from kernloom.language.kinds import Form
from kernloom.language.tree import Expr, Statement, Tensor, find, with_tensors
from kernloom.limits import MAX_AXES
from kernloom.plan.costs import elements, points
from kernloom.plan.families import Launch
from kernloom.plan.fusion import races, tensors_read
from kernloom.plan.graph import reads_of
from kernloom.plan.lowering import scratch_statement
from kernloom.plan.model import Target
from kernloom.spec.model import Role


def racing(statements: Sequence[Statement]) -> set[Tensor]:
    """The versions that a statement replaces while its other threads read them."""
    writes = [s for s in statements if s.target.role is Role.UPDATE and races(s, s.target.name, [s])]
    return {tensor for write in writes for tensor in reads_of(write) if tensor.name == write.target.name}


def with_staged_scatters(statements: Sequence[Statement], target: Target) -> list[Statement]:
    """A scatter that reads its own tensor first stores its new values, if they are no more than a snapshot's."""
    result = []
    for write in statements:
        is_small = all(points(write.indices, sizes) <= elements(write.target, sizes) for sizes in target.sizes)
        if write.scatters and racing([write]) and is_small and len(write.indices) <= MAX_AXES:
            value = write.value if write.adds else make.cast(write.value, write.target.dtype)
            staged = scratch_statement(target.fresh_name(f"{write.target.name}_new"), write.indices, value, write)
            scatter = replace(write, value=make.read(staged.target, write.indices))
            result += [write] if racing([scatter]) else [staged, scatter]
        else:
            result.append(write)
    return result


def stale(launches: Sequence[Launch]) -> set[Tensor]:
    """The versions that a launch reads after an earlier one has replaced them."""
    current: dict[str, int] = {}
    found = set()
    for launch in launches:
        stores = launch.problem.stores
        found |= {tensor for tensor in tensors_read(stores) if tensor.version < current.get(tensor.name, 0)}
        current |= {store.target.name: store.target.version for store in stores}
    return found


def with_snapshots(statements: Sequence[Statement], versions: set[Tensor], target: Target) -> list[Statement]:
    """Each version is copied just before it is replaced, and its copy is read from there on."""
    replaced_by = {(tensor.name, tensor.version + 1): tensor for tensor in versions}
    copies: dict[Tensor, Tensor] = {}
    result = []
    for statement in statements:
        if before := replaced_by.get((statement.target.name, statement.target.version)):
            result.append(_snapshot(before, statement, target))
            copies[before] = result[-1].target
        result.append(statement.changed(lambda expr: with_tensors(expr, copies)))
    return result


def with_late_updates(statements: Sequence[Statement], target: Target) -> list[Statement]:
    """What many threads share, such as a row's scale, is stored aside, and replaced once they have all read it."""
    reads = ((read, {index.name for index in s.indices}) for s in statements for read in find(Form.READ, s.value))
    shared = {(read.tensor.name, read.tensor.version) for read, own in reads if read.free < own}
    staged: dict[Tensor, Tensor] = {}
    result = []
    for statement in statements:
        write, written = statement.changed(lambda expr: with_tensors(expr, staged)), statement.target
        if (written.name, written.version - 1) in shared and written.role is Role.UPDATE and _is_whole(write):
            new = Tensor(target.fresh_name(f"{written.name}_new"), written.dtype, written.shape, Role.INTERMEDIATE)
            result += [replace(write, target=new), replace(write, value=make.read(new, write.indices))]
            staged[written] = new
        else:
            result.append(write)
    return result


def _is_whole(write: Statement) -> bool:
    is_pointwise = not write.adds and not write.value.bound and not write.target.dtype.is_packed
    return (
        is_pointwise
        and write.subscripts == write.indices
        and tuple(i.extent for i in write.indices) == write.target.shape
    )


def _snapshot(before: Tensor, write: Statement, target: Target) -> Statement:
    copy = Tensor(target.fresh_name(f"{before.name}_before"), before.dtype, before.shape, Role.INTERMEDIATE)
    indices: tuple[Expr, ...] = write.indices
    if write.scatters or tuple(index.extent for index in indices) != before.shape:
        indices = tuple(make.index(target.fresh_name(f"axis{n}"), extent) for n, extent in enumerate(before.shape))
    text = f"{copy.name} = a copy of {before.name}"
    return Statement(copy, indices, indices, make.read(before, indices), text=text, source=write.source)
