"""Which of the forward kernel's reductions the backward kernel is given, and which it computes again."""

from collections.abc import Sequence
from dataclasses import replace

from kernloom.hardware.dtypes import TF32, DType
from kernloom.language import make
from kernloom.language.kinds import Form, Op
from kernloom.language.program import SAVED_ALIGNMENT, Program
from kernloom.language.tree import Expr, Statement, Tensor, with_tensors, without_dead
from kernloom.plan.costs import Sizes, Work, elements, points, slowdown
from kernloom.plan.factors import has_two_sides
from kernloom.plan.gradients.attention import PlainAttention
from kernloom.plan.gradients.reductions import on_tensor_cores
from kernloom.plan.gradients.tape import Tape
from kernloom.plan.graph import reads_of
from kernloom.spec.model import Role

_WORTH_MEMORY = 1.5  # how many times as long computing a product again must take as storing and loading it
_FEWEST_TERMS = 16  # for each statistic that is saved


def _narrow_type(product: Expr, tape: Tape) -> DType | None:
    """A product on the tensor cores is saved as PyTorch saves it, in the type of its operands."""
    found = on_tensor_cores(product, tape)
    return found[0] if found and found[0] is not TF32 else None


def _pays_to_save(product: Statement, sizes: Sequence[Sizes], tape: Tape) -> bool:
    dtype = _narrow_type(product.value, tape) or product.target.dtype
    terms = [points((*product.indices, *product.value.bound), each) for each in sizes]
    is_fast = on_tensor_cores(product.value, tape)
    again = [(Work(products=2 * count) if is_fast else Work(operations=count)).microseconds for count in terms]
    moving = [Work(2 * dtype.bytes * elements(product.target, each)).microseconds for each in sizes]
    return slowdown(again, moving) > _WORTH_MEMORY


def _is_a_statistic(statement: Statement, sizes: Sequence[Sizes]) -> bool:
    """It is small beside what it reads."""
    largest = [max((elements(tensor, each) for tensor in reads_of(statement)), default=0) for each in sizes]
    return all(
        _FEWEST_TERMS * elements(statement.target, each) <= most for each, most in zip(sizes, largest, strict=True)
    )


def chosen_for_saving(
    forward: Sequence[Statement],
    backward: Sequence[Statement],
    attentions: Sequence[PlainAttention],
    sizes: Sequence[Sizes],
    tape: Tape,
) -> dict[Tensor, DType]:
    """`backward` begins with all that it could compute again.

    A statistic of what is saved rounded is computed again, so that the two agree: a softmax must still sum to one.
    """
    on_chip = {tensor for each in attentions for tensor in each.on_chip}
    chosen = {each.logsumexp.target: each.logsumexp.target.dtype for each in attentions}
    weighted = {each.weighted.target: each.dtype for each in attentions}
    known_early = {statement.target for statement in forward}
    sums = [
        statement
        for statement in backward
        if statement.value.op in (Form.REDUCE, Form.LOOP)
        and statement.target in known_early
        and statement.target not in {*on_chip, *chosen}
        and all(tape.facts.at_most(make.ZERO, extent) for extent in statement.target.shape)
    ]

    def needed() -> set[Tensor]:
        left = without_dead([statement for statement in backward if statement.target not in chosen])
        return {tensor for statement in left for tensor in reads_of(statement)}

    for product in reversed([each for each in sums if has_two_sides(each.value) or each.target in weighted]):
        if product.target in needed() and (product.target in weighted or _pays_to_save(product, sizes, tape)):
            chosen[product.target] = _narrow_type(product.value, tape) or product.target.dtype
    rounded = {tensor for tensor, dtype in chosen.items() if dtype is not tensor.dtype}
    for statement in forward:
        if not rounded.isdisjoint(reads_of(statement)) and statement.target.role is Role.INTERMEDIATE:
            rounded.add(statement.target)
    for statistic in reversed([each for each in sums if each.target not in {*rounded, *chosen}]):
        if _is_a_statistic(statistic, sizes) and statistic.target in needed():
            chosen[statistic.target] = statistic.target.dtype
    read = needed()
    return {statement.target: chosen[statement.target] for statement in forward if statement.target in read & {*chosen}}


def saved_as(chosen: dict[Tensor, DType], role: Role, names: Sequence[str]) -> dict[Tensor, Tensor]:
    return {
        tensor: replace(tensor, name=name, dtype=dtype, role=role)
        for (tensor, dtype), name in zip(chosen.items(), names, strict=True)
    }


def stand_ins(statements: Sequence[Statement], saved: dict[Tensor, Tensor]) -> dict[Tensor, Tensor]:
    """The intermediates that only round a value as it is saved, each with the saved tensor."""
    copies, found = dict(saved), {}
    for statement in (each for each in statements if each.target.role is Role.INTERMEDIATE):
        value = statement.value
        read = value.body if value.op is Form.CAST else value
        if read.op is not Form.READ or read.tensor not in copies or read.args != statement.subscripts:
            continue
        if statement.target.shape == read.tensor.shape and value is read:
            copies[statement.target] = copies[read.tensor]
        elif statement.target.shape == read.tensor.shape and value.cast_to is copies[read.tensor].dtype:
            found[statement.target] = copies[read.tensor]
    return found


def reading_saved(statements: Sequence[Statement], saved: dict[Tensor, Tensor]) -> list[Statement]:
    kept = (statement for statement in statements if statement.target not in saved)
    return without_dead([statement.changed(lambda expr: with_tensors(expr, saved)) for statement in kept])


def _bytes_of(parts: set[tuple[str, tuple[Expr, ...], int]]) -> Expr:
    total = make.ZERO
    for _, shape, size in sorted(parts, key=lambda part: (part[0], [extent.order for extent in part[1]], part[2])):
        lines = make.ceil_divide(make.product([make.const(size), *shape]), SAVED_ALIGNMENT)
        total = make.apply(Op.ADD, total, make.apply(Op.MULTIPLY, lines, SAVED_ALIGNMENT))
    return total


def saved_bytes(programs: Sequence[Program], fixed_sizes: Sequence[str]) -> Expr:
    """One expression of the sizes, for all variants. Those that no size tells apart get room for all that they save."""
    groups: dict[tuple[Expr, ...], dict[tuple[str, tuple[Expr, ...]], int]] = {}
    for program in programs:
        widest = groups.setdefault(tuple(program.sizes[name] for name in fixed_sizes), {})
        for tensor in program.saved:
            widest[tensor.name, tensor.shape] = max(widest.get((tensor.name, tensor.shape), 0), tensor.dtype.bytes)
    totals = {sizes: _bytes_of({(*part, size) for part, size in parts.items()}) for sizes, parts in groups.items()}
    if len(set(totals.values())) == 1:
        return next(iter(totals.values()))
    whole = make.ZERO
    for sizes, total in totals.items():
        gaps = [make.apply(Op.SUBTRACT, make.size(name), size) for name, size in zip(fixed_sizes, sizes, strict=True)]
        distance = make.combine(Op.ADD, (make.apply(Op.MULTIPLY, gap, gap) for gap in gaps), make.ONE)
        is_this_one = make.apply(Op.FLOOR_DIVIDE, make.ONE, distance)  # a shape can hold no condition
        whole = make.apply(Op.ADD, whole, make.apply(Op.MULTIPLY, is_this_one, total))
    return whole
