"""Picks the calls that `check` makes: sizes at each schedule's edges, long sizes, extreme values and workloads."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kernloom.hardware.dtypes import I64
from kernloom.language import make
from kernloom.language.algebra import evaluate
from kernloom.language.kinds import Form
from kernloom.language.signature import Signature
from kernloom.language.tree import Expr, find, walk
from kernloom.plan.attention.option import AttentionOption
from kernloom.plan.attention_backward.option import BackwardOption
from kernloom.plan.convolution.option import ConvolutionOption
from kernloom.plan.cuda import CudaOption
from kernloom.plan.map.boxes import BoxOption
from kernloom.plan.map.option import MapOption
from kernloom.plan.matmul.option import MatmulOption
from kernloom.plan.model import VariantPlan
from kernloom.plan.option import Option
from kernloom.plan.ranges.option import RangesOption
from kernloom.plan.recurrence.option import MemoryOption, RecurrenceOption
from kernloom.plan.reduce.few import FewOption
from kernloom.plan.reduce.option import ReduceOption
from kernloom.plan.scan.option import ScanOption
from kernloom.plan.sort.option import Method, SortOption
from kernloom.spec.model import Role
from kernloom.tools.draws import EXTREMES, HEAVY, NORMAL, POSITIVE, Scalars, Style, extreme_scalar
from kernloom.tools.work import Work, is_legal
from kernloom.tools.workloads import Run

_PRIMES = (1, 1, 2, 3, 5, 7, 13, 37)
_LONG = (150_001, 70_001, 5_003)  # past what overflows a sum of bytes, a 16-bit counter, and a block
_ATTEMPTS = 300


@dataclass(frozen=True)
class Budget:
    """Roughly the elements that one call may compute."""

    edge: int
    long: int
    workload: float  # 0 passes over the workloads
    fixed: int = 1 << 25  # for a kernel whose fixed extents alone are over the others


@dataclass(frozen=True)
class Case:
    sizes: dict[str, int]
    layout: str  # dense; padded, with aligned gaps between rows; or strided, which is also misaligned
    option: Option | None  # the schedule to take; None leaves the choice to the call
    style: Style = NORMAL
    early: bool = False  # the simulator completes asynchronous work at once
    scalars: Mapping[str, Any] = field(default_factory=dict)  # those that are not drawn
    may_refuse: bool = False  # the sizes may be over what a launch can take


def _tiles(option: Option | None) -> dict[Expr, int]:
    """How much of each index one block takes at a time."""
    if isinstance(option, MatmulOption):
        problem, (rows, columns, depth) = option.problem, option.tile
        depths = {total.a.view.columns[0].index: depth * (3 if option.splits[1] > 1 else 1) for total in problem.sums}
        return dict.fromkeys(problem.rows[-1:], rows) | dict.fromkeys(problem.columns[-1:], columns) | depths
    if isinstance(option, ConvolutionOption):
        # Its borders and its phases need only a few rows, each longer than a window and than a block of a reduction.
        layer = option.layer
        positions = [index for index in layer.space.positions if index not in layer.convolution.batch]
        sides = dict.fromkeys(positions, 4) | {positions[-1]: option.run // 2 if len(positions) == 1 else 10}
        return {layer.space.column: option.columns // 2, layer.image.channel: 8} | sides
    if isinstance(option, AttentionOption):
        return {
            option.problem.query: option.tile[0] // (4 if option.tile[0] < 64 else 1),
            option.problem.key: max(128, option.tile[1]),
        }
    if isinstance(option, BackwardOption):
        return {option.problem.line: 128, option.problem.step: 128}
    if isinstance(option, ReduceOption):
        if option.down_columns:
            return dict.fromkeys(option.rows[-1:], 8 * option.width) | {option.columns[-1]: 1024}
        per_block = option.threads * option.unroll * option.width
        long = (
            per_block // 4 if option.resident and option.max_cluster == 1 else per_block * (1 if option.resident else 4)
        )
        return {option.columns[-1]: long} | dict.fromkeys(option.rows[-1:], 4)
    if isinstance(option, FewOption):
        return {option.rows[-1]: 32 * option.width, option.columns[-1]: option.unroll}
    if isinstance(option, MapOption):
        return {option.indices[-1]: option.side} | dict.fromkeys(
            [option.across] if option.across else option.indices[-2:-1], option.side
        )
    if isinstance(option, BoxOption):
        return dict.fromkeys(option.indices[-2:], 64)
    if isinstance(option, ScanOption):
        if option.down_columns:
            return {option.rows[-1]: 4 * option.width, option.step: 16 * option.unroll}
        return {option.step: option.threads * option.unroll * option.width}
    if isinstance(option, SortOption):
        return {option.position: 16, option.source: 512 if option.method is Method.BITONIC else 4096}
    if isinstance(option, RecurrenceOption):
        coupled = option.coupled if isinstance(option, MemoryOption) else option.rows[-1:]
        return dict.fromkeys(coupled, 20) | {option.step: 9}
    if isinstance(option, RangesOption):
        return {option.indices[-1]: 4 * option.width, make.index("any", option.covered): 300}
    if isinstance(option, CudaOption):
        return {make.index("any", extent): 96 for tensor in option.tensors for extent in tensor.shape[-2:]}
    return {}


def _tiles_by_size(option: Option | None) -> dict[str, int]:
    """An index that stands for several is as long as their product, so only one of them is long."""
    tiles: dict[str, int] = {}
    for index, tile in _tiles(option).items():
        sizes = find(Form.SIZE, index.extent)
        if option and option.merged and sizes[1:]:
            sizes, tile = sizes[-1:], max(tile // 4, 1)
        tiles |= {size.name: tile for size in sizes}
    return tiles


class CasePicker:
    def __init__(self, signature: Signature, variant: VariantPlan, rng: np.random.Generator, budget: Budget) -> None:
        program = variant.program
        self.signature, self.variant, self.rng, self.budget, self.work = signature, variant, rng, budget, Work(variant)
        self.fixed = {
            name: program.sizes[name].integer for name in signature.sizes if program.sizes[name].op is Form.CONST
        }
        self.free = [name for name in signature.sizes if name not in self.fixed]
        self.sequences = [option for option in variant.root.all_options() if option.prelude]
        # Without a `compute`, nothing says what values a body must take.
        self.extremes = [style for style in EXTREMES if program.statements and self._changes_something(style)]

    def _changes_something(self, style: Style) -> bool:
        program = self.variant.program
        if style.scalars is not Scalars.USUAL:
            return any(scalar.name not in program.choices for scalar in self.signature.scalars)
        types = [tensor.dtype for tensor in program.tensors.values() if tensor.role is not Role.OUTPUT]
        if style.floats is not NORMAL.floats:
            return any(dtype.is_float for dtype in types)
        return any(dtype.is_integer for dtype in (*types, *(scalar.dtype for scalar in program.scalars.values())))

    def options(self, only_own: bool) -> list[Option]:
        return [option for option in self.variant.launched if option.schedule or not only_own]

    def cases(self, only_own: bool) -> Iterator[Case]:
        usual = self._usual(only_own)
        if first := next(usual, None):
            yield first
            yield from usual
            return
        for option in self.options(only_own):
            if (sizes := self._smallest(option)) is not None:
                yield Case(sizes, "dense", option)

    def is_too_large(self) -> bool:
        legal, affordable = (self._pick("small", None, limit=limit) for limit in (math.inf, self.budget.fixed))
        return legal is not None and affordable is None

    def _smallest(self, option: Option) -> dict[str, int] | None:
        for limit in (self.budget.fixed >> shift for shift in (4, 2, 0)):
            if (sizes := self._pick("small", option, limit=limit)) is not None:
                return sizes
        return None

    def _usual(self, only_own: bool) -> Iterator[Case]:
        """An author's schedule and the first of each kernel form meet every extreme. The others take turns."""
        forms, turns = set(), itertools.cycle(self.extremes)
        for option in self.options(only_own):
            form = (option.template, tuple(store.target.name for store in option.stores))
            yield from self._at_edges(option)
            styles = self.extremes if option.schedule or form not in forms else itertools.islice(turns, 1)
            if (sizes := self._pick("edge" if option.family == "matmul" else "many", option)) is not None:
                yield from (self._extreme(sizes, option, style) for style in styles)
            forms.add(form)
            if option.schedule:
                yield from self._long(option)
        if not only_own:
            for zero in (*({name: 0} for name in self.free), {}, {}):
                if (sizes := self._pick("small", None, zero)) is not None:
                    yield Case(sizes, "dense" if zero else "strided", None)
            yield from self._long(None)

    def _at_edges(self, option: Option) -> Iterator[Case]:
        views = "padded" if any(each.vectors for each in self._chain(option)) or option.family == "cuda" else "strided"
        for shape, layout, early in (
            ("many", "dense", False),
            ("edge", views, False),
            ("many", "padded", True),
            ("edge", "dense", False),
            ("small", "padded", False),
        ):
            if (sizes := self._pick(shape, option)) is not None:
                yield Case(sizes, layout, option, POSITIVE if early else NORMAL, early)

    def _extreme(self, sizes: dict[str, int], option: Option, style: Style) -> Case:
        for scalar in self.signature.scalars if style.scalars is not Scalars.USUAL else ():
            if scalar.is_size and scalar.name in self.free:
                extreme = sizes | {scalar.name: max(0, int(extreme_scalar(I64, style.scalars)))}
                sizes = extreme if self._takes(extreme, option) and self._affords(extreme, option) else sizes
        return Case(sizes, "dense" if option.merged else "padded", option, style)

    def _long(self, option: Option | None) -> Iterator[Case]:
        """Each size in turn is long while the others are small. A condition's own constants are its longest."""
        limits = [constant for constant in self._constants(option) if constant > 256]
        for name in self.free:
            longest = next(filter(None, (self._stretched(name, length, option) for length in _LONG)), None)
            lengths = [*limits, _LONG[-1]] if isinstance(option, CudaOption) else limits  # a launch may refuse more
            for sizes in filter(None, (longest, *(self._stretched(name, length, option) for length in lengths))):
                yield Case(sizes, "padded", option, HEAVY, may_refuse=True)

    def _stretched(self, name: str, length: int, option: Option | None) -> dict[str, int] | None:
        if not self._affords(self.fixed | dict.fromkeys(self.free, 1) | {name: length}, option):
            return None
        for granule in (1, 16, *self._constants(option)):
            if sizes := self._pick("small", option, {name: -(-length // granule) * granule}):
                return sizes
        return None

    def for_differences(self) -> Iterator[Case]:
        """Each size is in turn the larger one. Positive values suit logarithms and roots."""
        for name, style in zip([*self.free, None, None], itertools.cycle((NORMAL, POSITIVE)), strict=False):
            sizes = (name and self._pick("small", None, {name: 8})) or self._pick("small", None)
            if sizes is not None:
                yield Case(sizes, "dense", None, style)

    def for_workload(self, run: Run) -> list[Case]:
        """The workload itself; or, if that is too much work, each of its sizes beside small ones."""
        whole = Case(run.sizes, "dense", None, scalars=run.scalars)
        if self.work.is_within(self.budget.workload, run.sizes, None):
            return [whole]
        scalars = {name: value for name, value in run.scalars.items() if name not in run.sizes}
        parts = (self._pick("small", None, {name: run.sizes[name]}) for name in self.free)
        return [replace(whole, sizes=sizes, scalars=scalars) for sizes in parts if sizes]

    def _chain(self, option: Option | None) -> list[Option]:
        """The option, and the sequences that a call must take to reach it."""
        return (
            [each for each in (*self.sequences, option) if each.first_number <= option.number <= each.number]
            if option
            else []
        )

    def _constants(self, option: Option | None) -> list[int]:
        conditions = [condition for _, condition in self.variant.program.requires]
        conditions += [*(each.needs for each in self._chain(option)), option.when] if option else []
        return sorted(
            {abs(int(e.number)) for e in walk(*conditions) if e.op is Form.CONST and 1 < abs(e.number) <= 1 << 18}
        )

    def _takes(self, sizes: Mapping[str, int], option: Option | None) -> bool:
        if not all(evaluate(size.scale, sizes) for size in self.signature.solved):
            return False
        # A body is right only where its author said. Any other schedule is right wherever its needs are met.
        conditions = [each.needs for each in self._chain(option)]
        conditions += [option.when] if isinstance(option, CudaOption) else []
        return is_legal(self.variant.program, sizes) and all(evaluate(condition, sizes) for condition in conditions)

    def _affords(self, sizes: Mapping[str, int], option: Option | None, budget: float | None = None) -> bool:
        return self.work.is_within(budget or self.budget.long, sizes, option)

    def _pick(
        self, shape: str, option: Option | None, pinned: Mapping[str, int] | None = None, limit: float | None = None
    ) -> dict[str, int] | None:
        """`pinned` sizes are taken as they are. `limit` stands in for the budget."""
        tiles = _tiles_by_size(option)
        is_body, pinned = isinstance(option, CudaOption), pinned or {}
        granules = [*self._constants(option), *[16] * is_body] or [2]
        is_long, fallback = any(pinned.values()), None
        for attempt in range(_ATTEMPTS // 10 if is_long else _ATTEMPTS):
            sizes = dict(self.fixed)
            for name in self.free:
                sizes[name] = self._draw(tiles.get(name), shape, shrink=attempt // (10 if is_long else 40))
                is_tiled = is_body and name in tiles and shape != "small" and attempt < 100
                if is_tiled or (attempt and self.rng.random() < 0.5):
                    sizes[name] = self._rounded(sizes[name], int(self.rng.choice(granules)) if attempt else 16)
            sizes |= pinned
            if attempt % 4 == 3 and len(self.free) > 1:  # for conditions such as M == N
                a, b = self.rng.choice(self.free, 2, replace=False)
                sizes[a] = pinned.get(a, sizes[b])
            budget = self.budget.long if is_long else self.budget.edge * (1 if attempt < 200 else 16)
            if self._affords(sizes, option, limit or budget) and self._takes(sizes, option):
                if option is None or evaluate(option.when, sizes):
                    return sizes
                fallback = fallback or sizes
            if fallback and attempt > 30:
                break
        return fallback

    def _rounded(self, size: int, granule: int) -> int:
        if self.rng.random() < 0.1:
            return granule + int(self.rng.integers(-1, 2))
        return -(-size // granule) * granule

    def _draw(self, tile: int | None, shape: str, shrink: int) -> int:
        if shape == "small":
            return int(self.rng.choice(_PRIMES[: max(2, len(_PRIMES) - 3 * shrink)]))
        if tile is None:
            return int(self.rng.integers(1, 5))
        tile = max(1, tile >> shrink)
        if shape == "edge":
            return max(
                1, (tile if tile <= 1024 else int(self.rng.choice([tile, 1024, 256]))) + int(self.rng.choice([-1, 1]))
            )
        return 2 * tile + (16 * int(self.rng.integers(1, 4)) if tile >= 16 else 1)
