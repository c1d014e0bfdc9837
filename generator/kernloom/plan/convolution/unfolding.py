"""A convolution as a product with the matrix of its windows. That wastes no MMA, and reads the image once a tap."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from kernloom.faults import SpecError
from kernloom.language import make
from kernloom.language.kinds import Op
from kernloom.language.tree import Expr, Statement, Tensor
from kernloom.plan.convolution.image import Axis, Image
from kernloom.plan.convolution.match import Layer
from kernloom.plan.feeds.window import Unfolded, UnfoldedAxis
from kernloom.plan.fusion import fuse
from kernloom.plan.matmul import match as matmul
from kernloom.plan.matmul.match import Matmul
from kernloom.plan.matmul.option import MatmulOption
from kernloom.plan.matmul.tiling import natural_depth, plan_tiling
from kernloom.plan.model import Misfit, Target
from kernloom.spec.model import Schedule

MOST_UNFOLDED_AXES = 3
_TILES = ((128, 256), (128, 192), (256, 128), (128, 128), (256, 64), (64, 64))
_ODD_TILE = (256, 160)  # for weights that are contiguous along the sum
_LEAST_COLUMNS = 48  # with fewer, reading the image once a tap is the limit


def unfolded_axis(axis: Axis, kept_are_taps: bool) -> UnfoldedAxis:
    slide = axis.slide
    pairs = [(slide.position.extent, slide.step), (slide.tap.extent, slide.dilation)]
    (positions, step), (taps, dilation) = pairs[::-1] if kept_are_taps else pairs
    return UnfoldedAxis(axis.number, positions, taps, step, dilation, axis.shift)


def plain_axes(image: Image, lone: Sequence[Expr]) -> tuple[list[Axis], Axis | None]:
    """The sliding axes, and the one that a lone index subscripts. Raises Misfit for an image that has more to it."""
    sliding = [axis for axis in image.axes if axis.slide.position not in lone]
    others = [axis for axis in image.axes if axis not in sliding]
    is_plain = all(axis.slide.step is make.ONE and axis.shift is make.ZERO for axis in others)
    has_phases = any(axis.slide.phases is not make.ONE for axis in sliding)
    if (
        len(others) > 1
        or not is_plain
        or has_phases
        or len(sliding) > MOST_UNFOLDED_AXES
        or set(image.corner) != {make.ZERO}
    ):
        raise Misfit("its image is more than a batch of up to three sliding axes and their channels")
    return sliding, others[0] if others else None


def as_product(layer: Layer, run: Sequence[Statement], read_later: set[Tensor], target: Target) -> Matmul | None:
    """For an image that lies channels last, with an elementwise epilogue."""
    convolution, image, total = layer.convolution, layer.image, layer.total
    is_channels_last = image.channel_axis == image.tensor.rank - 1 and len(convolution.channels) == 1
    if (
        not is_channels_last
        or convolution.groups
        or convolution.digits
        or image.tensor.dtype is not convolution.types[0]
    ):
        return None
    with suppress(Misfit):
        sliding, batch = plain_axes(image, convolution.batch)
        positions = (*convolution.batch, *(axis.slide.position for axis in sliding))
        terms = (*(axis.slide.tap for axis in sliding), image.channel)
        windows = Unfolded(
            image.tensor.name,
            image.tensor.dtype,
            tuple(index.extent for index in (*positions, *terms)),
            image.tensor.role,
            source_shape=image.tensor.shape,
            axes=tuple(unfolded_axis(axis, kept_are_taps=False) for axis in sliding),
            batch_axis=batch.number if batch else None,
            images=make.product(index.extent for index in convolution.batch),
            channel_axis=image.channel_axis,
            channels=image.channel.extent,
        )
        operands = (make.read(windows, (*positions, *terms)), convolution.weight)
        body = make.product((make.cast(operand, total.value.dtype) for operand in operands), total.value.dtype)
        plain = replace(total, value=total.value.with_args((body, *terms)))
        product = matmul.match(
            fuse([plain if each is total else each for each in run], read_later, target.facts), target
        )
        view = product.sums[0].a.view
        axes = [span.axis for span in (*view.rows, *view.columns)]
        if view.tensor == windows and axes == list(range(windows.rank)) and len(view.rows) == len(positions):
            return product
    return None


def _schedules(product: Matmul) -> Iterator[Schedule]:
    depth = natural_depth(product)
    for rows, columns in (*_TILES, *[_ODD_TILE] * product.sums[0].b.k_major):
        yield Schedule(tile=(rows, columns, depth), defer=None if rows == 128 else False)
    yield Schedule(tile=(128, 128, depth), pingpong=True)


def product_options(product: Matmul, target: Target) -> list[MatmulOption]:
    columns = make.product(index.extent for index in product.columns)
    when = make.apply(Op.AT_MOST, _LEAST_COLUMNS, columns)
    options = []
    for schedule in _schedules(product) if target.arch.hopper and when is not make.FALSE else ():
        with suppress(SpecError):  # a wide epilogue leaves no room for the larger tiles
            options.append(replace(plan_tiling(product, schedule, target, may_split=True), when=when))
    return [option for option in options if option.needs is not make.FALSE]
