"""Whether a kernel takes some sizes, and how much work they are for `check`."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, repeat

from kernloom.hardware.dtypes import I64
from kernloom.language import make
from kernloom.language.algebra import evaluate
from kernloom.language.builtins import BUILTINS
from kernloom.language.kinds import Form, Op
from kernloom.language.program import Program
from kernloom.language.tree import Expr, find, free_indices
from kernloom.plan.attention.option import AttentionOption
from kernloom.plan.attention_backward.option import BackwardOption
from kernloom.plan.convolution.option import ConvolutionOption
from kernloom.plan.costs import usual_extent
from kernloom.plan.cuda import CudaOption
from kernloom.plan.map.option import MapOption
from kernloom.plan.matmul.option import MatmulOption
from kernloom.plan.model import VariantPlan
from kernloom.plan.option import Option
from kernloom.plan.recurrence.option import MemoryOption
from kernloom.plan.reduce.option import ReduceOption
from kernloom.plan.sort.option import Method, SortOption
from kernloom.tools.inputs import shape_of
from kernloom.tools.spaces import spaces_of

_TERMS_TO_AN_ELEMENT = 256  # a term of a product costs this much less, on the tensor cores and in NumPy
_SMALLEST_TILE = 64
_ELEMENTS_TO_A_STEP = make.const(500)  # the reference takes the steps of a recurrence one by one


def _fits(expr: Expr, sizes: Mapping[str, int]) -> bool:
    operands = (float(evaluate(arg, sizes)) for arg in expr.args)
    return bool(abs(BUILTINS[expr.builtin].evaluate(*operands)) < I64.highest)


def is_legal(program: Program, sizes: Mapping[str, int]) -> bool:
    if not all(_fits(expr, sizes) for expr in program.facts.must_fit):
        return False
    shapes = {tensor: shape_of(tensor, sizes) for tensor in program.tensors.values()}
    return all(evaluate(condition, sizes) for _, condition in program.requires) and all(
        min(shape, default=0) >= 0 and not (tensor.dtype.is_packed and shape[-1] % 2)
        for tensor, shape in shapes.items()
    )


@dataclass(frozen=True)
class _Count:
    """A product of extents, each taken as at least `least`, of which `discount` cost as much as one element."""

    extents: tuple[Expr, ...]
    least: tuple[int, ...] = ()  # for the first few; for the others it is 1
    discount: int = 1

    def at(self, sizes: Mapping[str, int]) -> int:
        pairs = zip(self.extents, chain(self.least, repeat(1)), strict=False)
        return math.prod(max(evaluate(extent, sizes), least) for extent, least in pairs) // self.discount


def _extents(indices: Iterable[Expr]) -> tuple[Expr, ...]:
    return tuple(sorted(map(usual_extent, indices), key=lambda extent: extent.order))


def _terms_in(*roots: Expr) -> Iterator[tuple[Expr, ...]]:
    return (_extents((*free_indices(total), *total.bound)) for total in find(Form.REDUCE, *roots))


def _counts_of(option: Option) -> Iterator[_Count]:
    """Tensor cores work on whole tiles, however little of one is used."""
    if isinstance(option, MatmulOption):
        product = option.problem
        rows, columns = (make.product(_extents(side)) for side in (product.rows, product.columns))
        if product.group:
            rows = make.apply(Op.ADD, rows, make.apply(Op.MULTIPLY, product.group.tensor.shape[0], _SMALLEST_TILE))
        for total in product.sums:
            yield _Count(
                (rows, columns, total.depth, *_extents(product.batch)), (_SMALLEST_TILE,) * 3, _TERMS_TO_AN_ELEMENT // 2
            )
    elif isinstance(option, ConvolutionOption):
        layer = option.layer
        phases = (slide.phases for slide in layer.convolution.slides if slide.phases.op is Form.CONST)
        positions = make.product(_extents(layer.space.positions))
        taps = _extents(axis.slide.tap for axis in layer.image.axes)
        shape = (positions, layer.space.column.extent, layer.image.channel.extent)
        least = (option.run * math.prod(max(count.integer, 1) for count in phases), option.columns, 8)
        yield _Count((*shape, *taps, *_extents(layer.space.groups)), least, _TERMS_TO_AN_ELEMENT)
    elif isinstance(option, AttentionOption):
        attention = option.problem
        yield _Count(
            (attention.query.extent, attention.key.extent, *_extents(attention.batch)), (_SMALLEST_TILE,) * 2, 2
        )
    elif isinstance(option, BackwardOption):
        scores, tiling = option.problem, option.tiling
        heads = _extents((*scores.batch, scores.member))
        yield _Count((scores.line.extent, scores.step.extent, *heads), (tiling.lines, tiling.steps))
    elif isinstance(option, SortOption) and option.method is not Method.BITONIC:  # each row has a block
        yield _Count((make.const(option.threads), *_extents(option.rows)))
    elif isinstance(option, MemoryOption):
        for loop in find(Form.LOOP, option.value):
            yield _Count(_extents({*option.rows, option.step, *option.coupled, *loop.bound}), discount=4)
    elif isinstance(option, CudaOption):
        yield _Count((*option.grid, option.block_threads), discount=16)
    elif isinstance(option, MapOption) and option.across:
        sides = (option.indices[-1], option.across)
        others = _extents(index for index in option.indices if index not in sides)
        yield _Count((*_extents(sides), *others), (option.side,) * 2, 8)
    elif isinstance(option, ReduceOption):
        yield from (_Count(extents, discount=16) for extents in _terms_in(*option.expressions))
        if option.schedule:  # it may give a row whole blocks
            yield _Count((make.const(max(option.fixed_threads, 128)), *_extents(option.rows)), discount=4)


class Work:
    """In elements that are computed, by the kernel or by the reference."""

    def __init__(self, variant: VariantPlan) -> None:
        program = variant.program
        self.counts = {_Count(tensor.shape, discount=2) for tensor in program.tensors.values()}
        for statement in program.statements:
            self.counts |= {_Count(_extents(space)) for space in spaces_of(statement)}
            self.counts |= {_Count(each, discount=_TERMS_TO_AN_ELEMENT) for each in _terms_in(*statement.expressions)}
            for recurrence in find(Form.RECURRENCE, statement.value):
                self.counts.add(_Count((recurrence.step.extent, _ELEMENTS_TO_A_STEP)))
        self.bodies: list[Option] = [option for option in variant.launched if isinstance(option, CudaOption)]
        generated = (option for option in variant.launched if not isinstance(option, CudaOption))
        self.counts.update(*map(_counts_of, generated))

    def is_within(self, budget: float, sizes: Mapping[str, int], forced: Option | None) -> bool:
        bodies = [body for body in self.bodies if forced is None or forced is body]
        return all(count.at(sizes) <= budget for count in chain(self.counts, *map(_counts_of, bodies)))
