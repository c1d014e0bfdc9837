"""A grouped convolution's gradient for its weights, restated over bundles of groups that fill a tile.

Within a bundle every output channel meets every input channel, and the result is the blocks on the diagonal.
"""

from dataclasses import replace

from kernloom.language import make
from kernloom.language.algebra import polynomial
from kernloom.language.kinds import Op
from kernloom.language.tree import Expr, Statement, replace_nodes, substitute
from kernloom.plan.convolution.image import plain_read
from kernloom.plan.convolution.recognition import LEAST_DEPTHWISE_TAPS, Convolution, is_small
from kernloom.plan.lowering import scratch_statement
from kernloom.plan.model import Target
from kernloom.plan.products import stored_operand

_CHANNELS = 64  # of the image, in a bundle
_ALIGNMENT = 8  # channels, at which a bundle starts


def is_worth_bundling(convolution: Convolution) -> bool:
    if len(convolution.groups) != 1 or convolution.batch[1:] or convolution.columns[1:] or not convolution.channels:
        return False
    taps = [slide.position for slide in convolution.slides]
    return bool(convolution.batch) or not is_small(taps, LEAST_DEPTHWISE_TAPS)


def _groups_in_a_bundle(channels: Expr, groups: Expr) -> Expr:
    def fitting(room: int) -> Expr:
        return make.apply(Op.MAX, make.apply(Op.FLOOR_DIVIDE, room, channels), 1)

    aligning = make.apply(Op.MULTIPLY, _ALIGNMENT, fitting(_CHANNELS // _ALIGNMENT))
    wanted = make.select(make.divides(_ALIGNMENT, channels), fitting(_CHANNELS), aligning)
    return make.apply(Op.MAX, make.apply(Op.MIN, wanted, groups), 1)


def _at_flat(expr: Expr, group: Expr, own: tuple[Expr, ...], flat: Expr, target: Target) -> Expr:
    """At channel `flat` of all the groups. The remainder is a difference, so that `width * group + own` cancels."""
    width = make.product(index.extent for index in own)
    quotient = make.apply(Op.FLOOR_DIVIDE, flat, width)
    remainder = (polynomial(flat) - polynomial(width) * polynomial(quotient)).expr()
    return target.facts.simplify(substitute(expr, {group.name: quotient} | {index.name: remainder for index in own}))


def _flat_image(
    read: Expr, convolution: Convolution, flat: Expr, name: str, target: Target
) -> tuple[list[Statement], Expr]:
    """The read at channel `flat`, after the statement that puts all channels along one axis if they are not."""
    (group,), own = convolution.groups, convolution.batch
    count = make.apply(Op.MULTIPLY, target.facts.count([group]), target.facts.count(own))
    channel = make.index(target.fresh_name("channel"), count)
    read = _at_flat(read, group, own, channel, target)
    is_flat = [subscript for subscript in read.args if subscript.uses(channel)] == [channel]
    if is_flat and read.tensor.dtype is convolution.image_storage:
        return [], substitute(read, {channel.name: flat})
    others = {
        axis: make.index(target.fresh_name("at"), read.tensor.shape[axis])
        for axis, subscript in enumerate(read.args)
        if not subscript.uses(channel)
    }
    element = make.read(read.tensor, [others.get(axis, subscript) for axis, subscript in enumerate(read.args)])
    order = [*others.values(), channel]
    storing, _ = stored_operand(make.cast(element, convolution.types[0]), convolution.types[0], order, {}, name, target)
    return [storing], make.read(storing.target, [*(read.args[axis] for axis in others), flat])


def in_bundles(statement: Statement, convolution: Convolution, target: Target) -> list[Statement] | None:
    """What stores the image, the sums of whole bundles, and their diagonals. None if the image is computed."""
    if not (read := plain_read(convolution, target.facts)):
        return None
    (group,), total = convolution.groups, statement.value
    size = target.facts.simplify(_groups_in_a_bundle(target.facts.count(convolution.batch), group.extent))
    bundle = make.index(target.fresh_name("bundle"), make.ceil_divide(target.facts.count([group]), size))

    def bundled(own: tuple[Expr, ...], name: str) -> tuple[Expr, Expr, Expr]:
        """An index over a bundle's channels, its place among all channels, and its value on the diagonal."""
        width = target.facts.count(own)
        index = make.index(target.fresh_name(name), make.apply(Op.MULTIPLY, size, width))
        flat = polynomial(bundle) * polynomial(index.extent) + polynomial(index)
        diagonal = polynomial(make.apply(Op.MODULO, group, size)) * polynomial(width)
        return index, flat.expr(), (diagonal + polynomial(own[0] if own else make.ZERO)).expr()

    row, flat_row, own_row = bundled(convolution.columns, "row")
    column, flat_column, own_column = bundled(convolution.batch, "column")
    name = statement.target.name.removesuffix("_sum")
    storing, image = _flat_image(read, convolution, flat_column, f"{name}_image", target)
    image = replace_nodes(image, {slide.coordinate: slide.dividend.expr() for slide in convolution.slides})
    image = make.cast(image, convolution.types[0])
    other = _at_flat(convolution.weight, group, convolution.columns, flat_row, target)
    body = make.product((make.cast(operand, total.dtype) for operand in (image, other)), total.dtype)
    taps = [slide.position for slide in convolution.slides]
    whole = total.with_args((body, *total.bound))
    sums = scratch_statement(target.fresh_name(f"{name}_bundles"), (bundle, row, *taps, column), whole, statement)
    diagonal = make.read(sums.target, (make.apply(Op.FLOOR_DIVIDE, group, size), own_row, *taps, own_column))
    for digits in reversed(convolution.digits):
        high, low = (make.apply(op, digits.index, digits.base) for op in (Op.FLOOR_DIVIDE, Op.MODULO))
        diagonal = replace_nodes(diagonal, {digits.high: high, digits.low: low})
    return [*(replace(each, source=statement.source) for each in storing), sums, replace(statement, value=diagonal)]
