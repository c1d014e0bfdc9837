"""A norm of an input that lies across its result. One launch reduces it as it lies, and one turns it in boxes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from kernloom.language import make
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, Statement, Tensor, find, replace_nodes, walk
from kernloom.plan.lowering import scratch_statement
from kernloom.plan.map.boxes import in_boxes
from kernloom.plan.model import Target
from kernloom.plan.option import Option, Step, by_name
from kernloom.plan.reduce.option import ReduceOption
from kernloom.spec.model import Role

_LINE_BYTES, _SECTOR_BYTES = 128, 32
_LEAST_TERMS, _LEAST_ELEMENTS = 1024, 1 << 23


@dataclass(kw_only=True)
class ApartOption(Option):
    crossings: list[tuple[Tensor, Tensor]]  # each input that may lie across a result, with that result
    indices: tuple[Expr, ...]
    arguments: list[Tensor]


def _crossings(stores: Sequence[Statement]) -> list[tuple[Tensor, Tensor]]:
    pairs = {
        read.tensor: store.target
        for store in stores
        for read in find(Form.READ, store.value)
        if read.args == store.subscripts and read.tensor.role is Role.INPUT and not read.tensor.dtype.is_packed
    }
    return [(tensor, result) for tensor, result in pairs.items() if tensor.rank > 1]


def _splits_sectors(run: Expr, result: Tensor, rows: Sequence[Expr], columns: Sequence[Expr], target: Target) -> Expr:
    """Whether different blocks of one launch would write the parts of most sectors, and too long apart for L2."""
    line, sector = (make.const(8 * count // result.dtype.bits) for count in (_LINE_BYTES, _SECTOR_BYTES))
    limits = (
        (make.ONE, make.apply(Op.MODULO, run, sector)),
        (run, line),
        (make.const(_LEAST_TERMS), target.facts.count(columns)),
        (make.const(_LEAST_ELEMENTS), target.facts.count((*rows, *columns))),
    )
    return make.conjunction(make.apply(Op.AT_MOST, *pair) for pair in limits)


def reduced_and_mapped_apart(
    stores: Sequence[Statement],
    rows: tuple[Expr, ...],
    columns: tuple[Expr, ...],
    reducing: Callable[[Sequence[Statement]], list[ReduceOption]],
    run: Expr,
    target: Target,
) -> list[Option]:
    """`reducing` gives the kernels for stores that have one element for each row.

    `run` is the results between one term and the next, or zero.
    """
    per_element = [store for store in stores if len(store.indices) > len(rows)]
    crossings = _crossings(per_element)
    if not crossings or any(store.target.role is Role.UPDATE for store in stores):
        return []

    def is_statistic(expr: Expr) -> bool:
        return not expr.uses(*columns) and bool(find(Form.REDUCE, expr))

    found = filter(is_statistic, walk(*(store.value for store in per_element), skip=is_statistic))
    first = per_element[0]
    statistics = {expr: scratch_statement(target.fresh_name("statistic"), rows, expr, first) for expr in found}
    reads = {expr: make.read(statement.target, rows) for expr, statement in statistics.items()}
    mapped = [replace(store, value=replace_nodes(store.value, reads)) for store in per_element]
    if not statistics or any(store.scatters for store in mapped):
        return []
    reductions = reducing([*statistics.values(), *(store for store in stores if store not in per_element)])
    if not reductions or not (boxes := in_boxes(mapped, first.indices, target)):
        return []
    kernels = [replace(each, name=f"{each.name}_apart") for each in (reductions[0], boxes)]
    texts, scratch = tuple(dict.fromkeys(store.text for store in stores)), [s.target for s in statistics.values()]
    return [
        ApartOption(
            family="sequence",
            template="reduce/apart",
            name="",
            needs=make.conjunction(kernel.needs for kernel in kernels),
            prelude=[
                Step("reduce", texts, [kernels[0]], scratch, "an input lies across the result"),
                Step("map", texts, [kernels[1]]),
            ],
            when=_splits_sectors(run, first.target, rows, columns, target),
            crossings=crossings,
            indices=first.indices,
            arguments=by_name([t for kernel in kernels for t in kernel.tensors if t not in scratch]),
        )
    ]
