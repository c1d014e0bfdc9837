"""Gives a statement of its own to each operand that the tensor cores cannot read as it is."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from kernloom.hardware.dtypes import F32
from kernloom.language import make
from kernloom.language.kinds import Form, Op, Reducer
from kernloom.language.tree import (
    Expr,
    Statement,
    Tensor,
    accesses,
    free_indices,
    replace_nodes,
    substitute,
    walk,
    without_dead,
)
from kernloom.plan.convolution.gradient import in_slices
from kernloom.plan.convolution.image import image_of, with_stored_image
from kernloom.plan.convolution.match import forward_convolution
from kernloom.plan.costs import slowdown, times_of, work_of
from kernloom.plan.factors import factors_of
from kernloom.plan.fusion import body_over
from kernloom.plan.model import Misfit, Target
from kernloom.plan.products import BLOCK, GROUP, Product, is_direct, quiet_product_of, stored_operand

# The estimate for the ordinary cores is the less certain one.
_MOST_SLOWDOWN = 2


def with_stored_operands(statements: Sequence[Statement], leave: set[Tensor], target: Target) -> list[Statement]:
    """`leave` names the statements to pass over."""
    sums = {s.target: s for s in statements if _is_a_plain_sum(s.value) and s.target not in leave}
    flattened = without_dead([s if s.target in leave else _flattened(s, sums, target) for s in statements])
    stored: dict[object, Expr] = {}
    result = []
    for statement in flattened:
        if statement.target not in leave and (prepared := _as_convolution(statement, target)):
            result += prepared
            continue
        product = None if statement.target in leave else quiet_product_of(statement.value, target)
        if product and not all(is_direct(product, side, target) for side in (0, 1)):
            with suppress(Misfit):  # `notices.py` tells the author why
                require_worth_staging(statement, product, target)
                result += _staged(statement, product, stored, target)
                continue
        result.append(statement)
    return result


def _as_convolution(statement: Statement, target: Target) -> list[Statement] | None:
    if not (convolution := forward_convolution(statement.value, target)):
        return in_slices(statement, target)
    with suppress(Misfit):
        return [statement] if image_of(convolution, target) else with_stored_image(statement, convolution, target)
    return None


def require_worth_staging(statement: Statement, product: Product, target: Target) -> None:
    """Raises Misfit if the operands cannot be stored, or if the ordinary cores would be much faster."""
    *operands, staged = _staged(statement, product, {}, target.for_a_trial())
    multiplying = [work_of("matmul", [staged], sizes).microseconds for sizes in target.sizes]
    times = [sum(pair) for pair in zip(times_of(operands, target.sizes), multiplying, strict=True)]
    if not target.wants_tensor_cores and slowdown(times, times_of([statement], target.sizes)) >= _MOST_SLOWDOWN:
        raise Misfit(
            "an operand must be computed, and storing it would take longer than the ordinary cores do;"
            " if you call it at other sizes, list them under `workloads`"
        )


def _staged(statement: Statement, product: Product, stored: dict[object, Expr], target: Target) -> list[Statement]:
    """The operands that are not yet in `stored`, and then the product that reads them."""
    product = _with_one_depth(product, target)
    made, reads = [], []
    for side, (operand, dtype) in enumerate(zip(product.operands, product.types, strict=True)):
        if is_direct(product, side, target):
            reads.append(operand)
            continue
        group = product.group if GROUP in set(walk(operand)) else None
        groups = make.apply(Op.ADD, group.tensor.shape[0], 1) if group else None
        if (key := (operand, dtype, groups, product.depth)) not in stored:
            own = [index for index in statement.indices if index in product.own_indices(side)]
            batch = [index for index in free_indices(operand) if index not in own and index not in product.depth]
            lies_across = all(read.args[-1:] == tuple(own[-1:]) for read in accesses(operand)) and dtype.bits == 16
            is_turned = product.limits or (target.is_backward and lies_across and not (product.scales or product.group))
            order = [*batch, *product.depth, *own] if is_turned else [*batch, *own, *product.depth]
            name = f"{statement.target.name.removesuffix('_sum')}_operand"
            pickers = {GROUP: groups} if groups else {}
            storing, read = stored_operand(operand, dtype, order, pickers, name, target, kept=product.depth)
            made.append(replace(storing, source=statement.source))
            stored[key] = read
        reads.append(stored[key])
    dtype, first = statement.value.dtype, product.depth[0]
    block = first if len(product.depth) == 2 else make.apply(Op.FLOOR_DIVIDE, first, product.block)
    body = make.product([*product.outer, *(make.cast(read, dtype) for read in reads), *product.scales], dtype)
    body = replace_nodes(body, {BLOCK: block} | ({GROUP: product.group} if product.group else {}))
    body = product.limits.around(body) if product.limits else body
    return [*made, replace(statement, value=statement.value.with_args((body, *product.depth)))]


def _with_one_depth(product: Product, target: Target) -> Product:
    """Scratch rows are padded to 16 bytes. If the last summed axis is short, the padding would lie within the sum."""
    last = product.depth[-1].extent
    if product.scales or len(product.depth) == 1 or last.op is not Form.CONST or last.integer % 16 == 0:
        return product
    if not all(target.facts.at_most(make.ZERO, index.extent) for index in product.depth):
        return product
    extent = make.product(index.extent for index in product.depth)
    term = rest = make.index(target.fresh_name("term"), extent)
    digits = {}
    for index in reversed(product.depth[1:]):
        digits[index.name] = make.apply(Op.MODULO, rest, index.extent)
        rest = make.apply(Op.FLOOR_DIVIDE, rest, index.extent)
    digits[product.depth[0].name] = rest
    a, b = (target.facts.simplify(substitute(operand, digits)) for operand in product.operands)
    return replace(product, operands=(a, b), depth=(term,))


def _is_a_plain_sum(value: Expr) -> bool:
    return value.op is Form.REDUCE and value.reducer is Reducer.SUM and len(value.bound) == 1


def _flattened(statement: Statement, sums: Mapping[Tensor, Statement], target: Target) -> Statement:
    """Makes one sum of `sum(scale[g] * sum(x * w for j) for g)`, if tensor cores can compute that."""
    outer = statement.value
    if not _is_a_plain_sum(outer):
        return statement
    for factor in factors_of(outer.body):
        read = factor.args[0] if factor.op is Form.CAST and factor.cast_to is F32 else factor
        inner = sums.get(read.tensor) if read.op is Form.READ and read.uses(*outer.bound) else None
        if inner and read.args == inner.indices and inner.value.bound[0].extent.op is Form.CONST:
            within = make.index(target.fresh_name("within"), inner.value.bound[0].extent)
            rest = factors_of(outer.body)
            rest[rest.index(factor)] = make.cast(body_over(inner.value, [within]), outer.dtype)
            joined = outer.with_args((make.product(rest, outer.dtype), *outer.bound, within))
            if quiet_product_of(joined, target):
                return replace(statement, value=joined)
    return statement
