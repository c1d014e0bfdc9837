"""A convolution's image as a plain tensor with zeros round it, which is all that its kernels read."""

from dataclasses import dataclass, replace

from kernloom.language import make
from kernloom.language.algebra import is_size, polynomial
from kernloom.language.facts import Facts
from kernloom.language.kinds import Form, Op
from kernloom.language.show import show
from kernloom.language.tree import Expr, Statement, Tensor, find, replace_nodes, walk
from kernloom.limits import MAX_AXES
from kernloom.plan.convolution.coordinates import Slide, guarded, unguarded
from kernloom.plan.convolution.recognition import Convolution
from kernloom.plan.factors import unwidened
from kernloom.plan.model import Misfit, Target
from kernloom.spec.model import Role


@dataclass(frozen=True)
class Axis:
    """An axis of the tensor, which is read at the slide's coordinate plus `shift`."""

    number: int
    slide: Slide
    shift: Expr


@dataclass(frozen=True)
class Image:
    tensor: Tensor
    axes: tuple[Axis, ...]  # a batch is an axis with one tap
    channel: Expr
    channel_axis: int | None
    corner: tuple[Expr, ...]  # a group's own subscripts, with 0 along `axes`


def unit_index(wanted: str, target: Target) -> Expr:
    return make.index(target.fresh_name(wanted), make.ONE)


def _leaves(expr: Expr) -> list[Expr]:
    return [each for each in walk(expr, skip=lambda e: e.op is Form.INDEX) if each.op in (Form.INDEX, Form.VARIABLE)]


def _holds_inside(condition: Expr, read: Expr, facts: Facts) -> bool:
    """Whether it says no more than that the read lies inside its tensor."""
    if condition.op not in (Op.LESS, Op.AT_MOST) or not condition.args[0].dtype.is_integer:
        return False
    inside: dict[Expr, Expr] = {}
    for subscript, extent in zip(read.args, read.tensor.shape, strict=True):
        own = make.index(f"{len(inside)}.inside", extent)
        inside[subscript] = own
        for variable in find(Form.VARIABLE, subscript):
            if is_size(shift := (polynomial(subscript) - polynomial(variable)).expr()):
                inside.setdefault(variable, make.apply(Op.SUBTRACT, own, shift))
    low, high = (replace_nodes(side, inside) for side in condition.args)
    return facts.at_most(low, high, margin=int(condition.op is Op.LESS))


def plain_read(convolution: Convolution, facts: Facts) -> Expr | None:
    """The kernel converts to the operand's type as it loads."""
    conditions, value = unguarded(convolution.image)
    read = unwidened(value.args[0] if value.op is Form.CAST and value.cast_to is convolution.types[0] else value)
    if read.op is not Form.READ or read.tensor.dtype.is_packed or read.tensor.dtype.bits > 32:
        return None
    return read if all(_holds_inside(condition, read, facts) for condition in conditions) else None


def own_channel(convolution: Convolution) -> Expr:
    """Of a depthwise convolution: the index that a tile runs along."""
    return convolution.groups[-1]


def _own_channel_axis(convolution: Convolution, read: Expr) -> int | None:
    channel = own_channel(convolution)
    axes = [number for number, subscript in enumerate(read.args) if subscript.uses(channel)]
    is_plain = len(axes) == 1 and not (polynomial(read.args[axes[0]]) - polynomial(channel)).expr().uses(channel)
    return axes[0] if is_plain else None


def image_of(convolution: Convolution, target: Target) -> Image | None:
    """None if it must be stored first."""
    if not (read := plain_read(convolution, target.facts)):
        return None
    slides = {slide.coordinate: slide for slide in convolution.slides}
    moving = [*slides, *convolution.batch, *convolution.channels]
    owners = [[leaf for leaf in _leaves(subscript) if leaf in moving] for subscript in read.args]
    if any(len(own) > 1 for own in owners) or sorted(moving.index(own[0]) for own in owners if own) != list(
        range(len(moving))
    ):
        return None
    channel = convolution.channels[-1] if convolution.channels else unit_index("channel", target)
    axes, corner, channel_axis = [], list(read.args), None
    for number, own in enumerate(owners):
        for leaf in own:
            scale, rest = (each.expr() for each in polynomial(read.args[number]).split(leaf))
            is_unit = scale is make.ONE
            if leaf is channel and is_unit and not rest.uses(channel):
                corner[number], channel_axis = rest, number
                continue
            if not (is_size(scale) and is_size(rest)) or leaf is channel or (leaf in slides and not is_unit):
                return None
            if leaf in convolution.batch:
                slides[leaf] = Slide(leaf, unit_index("tap", target), step=scale)
            elif leaf in convolution.channels:
                slides[leaf] = Slide(unit_index("only", target), leaf, dilation=scale)
            axes.append(Axis(number, slides[leaf], rest))
            corner[number] = make.ZERO
    if convolution.is_depthwise and (channel_axis := _own_channel_axis(convolution, read)) is None:
        return None
    axes.sort(key=lambda axis: axis.slide.tap not in convolution.channels)  # an outer axis' rim wastes no MMAs
    return Image(read.tensor, tuple(axes), channel, channel_axis, tuple(corner))


def _bounds(slide: Slide, conditions: list[Expr], facts: Facts) -> tuple[Expr, Expr]:
    """The first coordinate at which the image may be other than zero, and how many there are."""
    variable = polynomial(slide.coordinate)
    floors = {c.args[1] for c in conditions if c.op is Op.AT_MOST and c.args[0] is make.ZERO}
    for subscript, extent in (c.args for c in conditions if c.op is Op.LESS and c.args[0] in floors):
        if is_size(low := (variable - polynomial(subscript)).expr()) and is_size(extent):
            return low, extent
    ends = []
    for scale, index in ((slide.step, slide.position), (slide.dilation, slide.tap)):
        if scale.op is not Form.CONST:
            raise Misfit("its image must be computed first, and for that its stride and dilation must be fixed", True)
        ends.append(
            sorted(
                [polynomial(make.ZERO), (polynomial(index.extent) - 1) * scale.integer],
                key=lambda end: bool(end.terms),
                reverse=scale.integer < 0,
            )
        )
    low, high = (
        make.apply(Op.FLOOR_DIVIDE, (a + b + polynomial(slide.offset)).expr(), slide.phases)
        for a, b in zip(*ends, strict=True)
    )
    count = (polynomial(high) - polynomial(low) + 1).expr()
    if not all(map(facts.fits, (low, high))) and slide.offset.op is not Form.CONST:
        raise Misfit("its image must be computed first, and for that its padding must be fixed", True)
    return low, count


def with_stored_image(statement: Statement, convolution: Convolution, target: Target) -> list[Statement]:
    """The image over its own coordinates, so no larger than what it is computed from, and then the convolution."""
    conditions, _ = unguarded(convolution.image)
    written, read_at, exists = {}, {}, []
    for slide in convolution.slides:
        low, count = _bounds(slide, conditions, target.facts)
        index = make.index(target.fresh_name(f"{slide.position.name}_read"), count)
        written[slide.coordinate] = index, make.apply(Op.ADD, index, low)
        dividend = slide.dividend.expr()
        read_at[index] = make.apply(Op.SUBTRACT, make.apply(Op.FLOOR_DIVIDE, dividend, slide.phases), low)
        exists += [make.divides(slide.phases, dividend)] * (slide.phases is not make.ONE)
    indices = tuple(written[leaf][0] if leaf in written else leaf for leaf in _in_storage_order(convolution.image))
    if len(indices) > MAX_AXES:
        raise Misfit(f"its image depends on more than {MAX_AXES} indices")
    value = target.facts.simplify(replace_nodes(convolution.image, {old: new for old, (_, new) in written.items()}))
    dtype, name = convolution.types[0], target.fresh_name(f"{statement.target.name.removesuffix('_sum')}_image")
    tensor = Tensor(name, convolution.image_storage, tuple(index.extent for index in indices), Role.INTERMEDIATE)
    text = f"{show(make.read(tensor, indices))} = {show(value, depth=6)}"
    storing = Statement(tensor, indices, indices, value, text=text, source=statement.source)
    image = guarded(exists, make.cast(make.read(tensor, [read_at.get(index, index) for index in indices]), dtype))
    total = statement.value
    body = make.product((make.cast(each, total.dtype) for each in (image, convolution.weight)), total.dtype)
    for digits in reversed(convolution.digits):
        high, low = (make.apply(op, digits.index, digits.base) for op in (Op.FLOOR_DIVIDE, Op.MODULO))
        body = replace_nodes(body, {digits.value: digits.index, digits.high: high, digits.low: low})
    return [storing, replace(statement, value=total.with_args((target.facts.simplify(body), *total.bound)))]


def _in_storage_order(image: Expr) -> list[Expr]:
    """Its indices and coordinates, as its largest read has them."""
    largest = max(find(Form.READ, image), key=lambda read: len(_leaves(read)), default=image)
    order = _leaves(largest)
    return [*(leaf for leaf in _leaves(image) if leaf not in order), *order]
