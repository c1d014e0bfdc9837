"""A convolution's gradient for its weights: a small result, and a sum over all positions, which is cut into slices."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from kernloom.hardware.dtypes import F32, TF32, DType
from kernloom.language import make
from kernloom.language.kinds import Form, Op, Reducer
from kernloom.language.tree import Expr, Statement, find, node, replace_nodes, substitute
from kernloom.plan import costs
from kernloom.plan.convolution.bundles import in_bundles, is_worth_bundling
from kernloom.plan.convolution.image import Axis, Image, image_of, with_stored_image
from kernloom.plan.convolution.recognition import Convolution, convolution_of, is_weight_gradient
from kernloom.plan.convolution.unfolding import plain_axes, unfolded_axis
from kernloom.plan.feeds.window import Unfolded
from kernloom.plan.fusion import races
from kernloom.plan.lowering import scratch_statement
from kernloom.plan.matmul.match import Matmul, Operand, Sum
from kernloom.plan.matmul.tiling import KEYS, natural_depth, on_warps, plan_tiling
from kernloom.plan.model import Misfit, Target, Unavailable
from kernloom.plan.option import Option
from kernloom.plan.products import stored_operand, stored_read
from kernloom.plan.views import View, view_of
from kernloom.spec.model import Schedule

_TILES = ((128, 192), (128, 256), (128, 128), (64, 192), (64, 64))  # slices are counted for the first
_PORTABLE_TILES = ((128, 128), (64, 64))
_PORTABLE_BLOCKS = 2  # on a multiprocessor
_SHORTEST_SLICE = 512


def _summed(convolution: Convolution, sliding: Sequence[Axis]) -> tuple[Expr, ...]:
    return (*convolution.channels, *(axis.slide.tap for axis in sliding))


def _other_view(convolution: Convolution, summed: Sequence[Expr], target: Target) -> View | None:
    read = stored_read(convolution.weight, convolution.types[1])
    view = read and view_of(read.tensor, read.args, convolution.columns, summed, target.facts)
    return view if view and view.coordinates == list(convolution.groups) else None


def _image_of_a_bundle(convolution: Convolution, target: Target) -> Image | None:
    first = substitute(convolution.image, {bundle.name: make.ZERO for bundle in convolution.groups})
    return image_of(replace(convolution, image=target.facts.simplify(first), groups=()), target)


def in_slices(statement: Statement, target: Target, may_store_image: bool = True) -> list[Statement] | None:
    """If it is such a gradient: what its operands need, the sum of each slice of the positions, and their total."""
    convolution = convolution_of(statement.value, target)
    if not convolution or not is_weight_gradient(convolution, target):
        return None
    has_phases = any(slide.phases is not make.ONE for slide in convolution.slides)
    is_simple = is_worth_bundling(convolution) if convolution.groups else convolution.columns and not convolution.digits
    if not is_simple or convolution.channels[1:] or convolution.types[0].bits == 8 or has_phases:
        return None
    with suppress(Misfit):
        if prepared := (_grouped if convolution.groups else _plain)(statement, convolution, target):
            return prepared
        if may_store_image:
            storing, reading = with_stored_image(statement, convolution, target)
            rest = in_slices(reading, target, may_store_image=False)
            return [storing, *rest] if rest else None
    return None


def _grouped(statement: Statement, convolution: Convolution, target: Target) -> list[Statement] | None:
    if not (bundled := in_bundles(statement, convolution, target)):
        return None
    *storing, sums, diagonals = bundled
    of_bundles = convolution_of(sums.value, target)
    sliced = of_bundles and _plain(sums, of_bundles, target)
    return [*storing, *sliced, diagonals] if sliced else None


def _plain(statement: Statement, convolution: Convolution, target: Target) -> list[Statement] | None:
    """Without groups, or over bundles of them. None if the image must be stored first."""
    image = _image_of_a_bundle(convolution, target)
    if not image or image.tensor.dtype is not convolution.image_storage:
        return None
    sliding, _ = plain_axes(image, convolution.batch)
    summed = _summed(convolution, sliding)
    if not all(map(convolution.weight.uses, summed)):
        raise Misfit("its other operand is the same at all positions")
    if _other_view(convolution, summed, target):
        return _sliced(statement, convolution, sliding, target)
    order = [*summed, *convolution.groups, *convolution.columns]
    name = f"{statement.target.name.removesuffix('_sum')}_operand"
    storing, read = stored_operand(convolution.weight, convolution.types[1], order, {}, name, target)
    reading = replace(statement, value=replace_nodes(statement.value, {convolution.weight: read}))
    return [replace(storing, source=statement.source), *_sliced(reading, convolution, sliding, target)]


def _uses_warpgroups(dtype: DType, target: Target) -> bool:
    """wgmma cannot read tf32 transposed."""
    return target.arch.hopper and dtype is not TF32


def _sliced(statement: Statement, convolution: Convolution, sliding: Sequence[Axis], target: Target) -> list[Statement]:
    total, summed, count_of = statement.value, _summed(convolution, sliding), target.facts.count
    # A box of TMA holds the channels of one tap. Those that fill it up read as zeros.
    has_wgmma = _uses_warpgroups(convolution.types[0], target)
    granule, tile, blocks = (64, _TILES[0], 1) if has_wgmma else (8, _PORTABLE_TILES[0], _PORTABLE_BLOCKS)
    padded = make.apply(Op.MULTIPLY, make.ceil_divide(count_of(convolution.batch), granule), granule)
    channel = make.index(target.fresh_name("channel"), target.facts.simplify(padded))
    terms = (*(axis.slide.position for axis in sliding), channel)
    tiles = make.product(map(make.ceil_divide, (count_of(convolution.columns), count_of(terms)), tile))
    room = make.apply(
        Op.FLOOR_DIVIDE, blocks * costs.MULTIPROCESSORS, make.product((tiles, count_of(convolution.groups)))
    )
    count = make.apply(
        Op.MAX, make.apply(Op.MIN, room, make.apply(Op.FLOOR_DIVIDE, count_of(summed), _SHORTEST_SLICE)), 1
    )
    part = make.index(target.fresh_name("slice"), count)
    is_own = make.apply(Op.EQUAL, make.apply(Op.MODULO, summed[-1], count), part)
    term = substitute(total.body, {index.name: channel for index in convolution.batch})
    value = total.with_args((make.select(is_own, term, make.const(0, F32)), *total.bound))
    name = target.fresh_name(f"{statement.target.name}_slices")
    indices = (part, *convolution.groups, *convolution.columns, *terms)
    slices = replace(scratch_statement(name, indices, value, statement), slices=True)
    read = make.read(slices.target, (*slices.indices[:-1], *(convolution.batch or [make.ZERO])))
    return [slices, replace(statement, value=node(Form.REDUCE, F32, read, part, value=Reducer.SUM))]


@dataclass(frozen=True)
class GradientProblem:
    family = "convolution"
    keys = KEYS
    stores: tuple[Statement, ...]
    product: Matmul

    def races(self, store: Statement, name: str) -> bool:
        return races(store, name, self.stores)

    def work(self, sizes: costs.Sizes) -> costs.Work:
        (store,) = self.stores
        products = 2 * costs.points((*store.indices[1:], *store.value.bound), sizes)
        return costs.Work(sum(costs.traffic(self.stores, sizes).values()), products=products, launches=1)

    def options(self, schedule: Schedule | None, target: Target) -> list[Option]:
        if schedule:
            raise Unavailable("a convolution's gradient for its weights chooses its tiles at each call")
        depth, has_wgmma = natural_depth(self.product), _uses_warpgroups(self.product.sums[0].a.dtype, target)
        schedules = [Schedule(tile=(*tile, depth), defer=False) for tile in _TILES if has_wgmma]
        portable = _PORTABLE_TILES[-1:] if has_wgmma else _PORTABLE_TILES
        schedules += [on_warps((*tile, depth), warps=tile[0] // 16) for tile in portable]
        options = [plan_tiling(self.product, each, target) for each in schedules]
        if has_wgmma:  # mma.sync is there for the windows that TMA cannot describe
            options[-1].rank = 1
        return [option for option in options if option.needs is not make.FALSE]


def match(run: Sequence[Statement], target: Target) -> GradientProblem:
    """For the slices that `in_slices` makes."""
    if len(run) > 1:
        raise Misfit("its slices are added up by another launch")
    (statement,) = run
    _, term, _ = statement.value.body.args
    convolution = convolution_of(statement.value.with_args((term, *statement.value.bound)), target)
    image = convolution and _image_of_a_bundle(convolution, target)
    assert convolution and image
    sliding, channel = plain_axes(image, convolution.batch)
    summed, batch = _summed(convolution, sliding), statement.indices[: 1 + len(convolution.groups)]
    kept = statement.indices[len(batch) :]
    rows, terms = kept[: len(convolution.columns)], kept[len(convolution.columns) :]
    (read,) = find(Form.READ, convolution.image)
    first_channel = substitute(read.args[channel.number], {terms[-1].name: make.ZERO}) if channel else make.ZERO
    windows = Unfolded(
        image.tensor.name,
        image.tensor.dtype,
        tuple(index.extent for index in (*summed, *terms)),
        image.tensor.role,
        source_shape=image.tensor.shape,
        axes=tuple(unfolded_axis(axis, kept_are_taps=True) for axis in sliding),
        batch_axis=image.channel_axis,
        images=image.channel.extent,
        channel_axis=channel.number if channel else None,
        channels=terms[-1].extent,
        first_channel=target.facts.simplify(first_channel),
    )
    other = _other_view(replace(convolution, columns=rows), summed, target)
    own = view_of(windows, (*summed, *terms), terms, summed, target.facts)
    assert other and own
    result, one = make.variable("sum0", F32), make.const(1, F32)
    a = Operand(other, convolution.types[1], transposes_words=True)
    b = Operand(own, convolution.types[0], transposes_words=True)
    total = Sum(a, b, result, 0, one, one, slice=batch[0])
    product = Matmul(
        (statement,), (replace(statement, value=result),), batch, rows, terms, (total,), None, target.facts
    )
    return GradientProblem((statement,), product)
