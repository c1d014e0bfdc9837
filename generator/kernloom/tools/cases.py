"""Picks sizes that reach a schedule's edges, within a kernel's `requires`."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from kernloom.language import make
from kernloom.language.algebra import evaluate
from kernloom.language.program import Program
from kernloom.language.signature import Signature
from kernloom.language.tree import Expr, Statement, find, walk
from kernloom.plan.attention_option import AttentionOption
from kernloom.plan.cuda import CudaOption
from kernloom.plan.map import MapOption
from kernloom.plan.matmul_option import MatmulOption
from kernloom.plan.model import Option
from kernloom.plan.reduce import ReduceOption
from kernloom.tools.inputs import shape_of

_PRIMES = (1, 1, 2, 3, 5, 7, 13, 37)
_ATTEMPTS = 300


@dataclass(frozen=True)
class Case:
    sizes: dict[str, int]
    layout: str  # dense; padded, with aligned gaps between rows; or strided, which is also misaligned
    option: Option | None  # the schedule to take; None leaves the choice to the call
    early: bool = False  # the simulator completes asynchronous work at once, and floats are drawn positive


def _tiles(option: Option) -> dict[Expr, int]:
    """How much of each index one block takes at a time."""
    if isinstance(option, MatmulOption):
        problem, (rows, columns, depth) = option.problem, option.tile
        depths = {total.a.view.columns[0].index: depth * (3 if option.splits[1] > 1 else 1) for total in problem.sums}
        return {problem.rows[-1]: rows, problem.columns[-1]: columns} | depths
    if isinstance(option, AttentionOption):
        return {
            option.problem.query: option.tile[0] // (4 if option.tile[0] < 64 else 1),
            option.problem.key: max(128, option.tile[1]),
        }
    if isinstance(option, ReduceOption):
        if option.down_columns:
            return {option.rows[-1]: 8 * option.width, option.columns[-1]: 1024}
        per_block = option.threads * option.unroll * option.width
        long = (
            per_block // 4 if option.resident and option.max_cluster == 1 else per_block * (1 if option.resident else 4)
        )
        return {option.columns[-1]: long} | dict.fromkeys(option.rows[-1:], 4)
    if isinstance(option, MapOption):
        return {option.indices[-1]: option.side} | dict.fromkeys(
            [option.across] if option.across else option.indices[-2:-1], option.side
        )
    if isinstance(option, CudaOption):
        return {make.index("any", extent): 96 for tensor in option.tensors for extent in tensor.shape[-2:]}
    return {}


def _spaces(statement: Statement, sizes: Mapping[str, int], discount: int) -> Iterator[int]:
    """The work of each part of a statement. The terms of a contraction cost `discount` times less."""
    for expr in (statement.value, *find("reduce", statement.value)):
        indices = {
            *statement.indices,
            *(index for index in find("index", expr) if index.name in expr.free),
            *expr.bound,
        }
        count = math.prod(max(1, evaluate(index.extent, sizes)) for index in indices)
        yield (
            count // discount
            if expr.op == "reduce" and expr.body.op == "multiply" and len(find("read", expr.body)) > 1
            else count
        )


def is_legal(program: Program, sizes: Mapping[str, int]) -> bool:
    shapes = {tensor: shape_of(tensor, sizes) for tensor in program.tensors.values()}
    return all(evaluate(condition, sizes) for _, condition in program.requires) and all(
        min(shape, default=0) >= 0 and not (tensor.dtype.is_packed and shape[-1] % 2)
        for tensor, shape in shapes.items()
    )


class SizePicker:
    def __init__(self, signature: Signature, program: Program, rng: np.random.Generator, budget: int) -> None:
        """`budget` is roughly the elements that one case may compute."""
        self.program, self.rng, self.budget = program, rng, budget
        self.fixed = {name: program.sizes[name].value for name in signature.sizes if program.sizes[name].op == "const"}
        self.free = [name for name in signature.sizes if name not in self.fixed]
        self.solved = signature.solved

    def cases(self, option: Option) -> Iterator[Case]:
        tiles = {size.name: tile for index, tile in _tiles(option).items() for size in find("size", index.extent)}
        views = "padded" if option.vectors or option.family == "cuda" else "strided"
        for shape, layout in (
            ("many", "dense"),
            ("edge", views),
            ("many", "padded"),
            ("edge", "dense"),
            ("small", "padded"),
        ):
            if (sizes := self.pick(tiles, shape, option, 1 if option.family in ("map", "reduce") else 256)) is not None:
                yield Case(sizes, layout, option, early=(shape, layout) == ("many", "padded"))

    def unforced_cases(self) -> Iterator[Case]:
        for zero in (*self.free, None, None):
            if (sizes := self.pick({}, "small", None, 16, zero)) is not None:
                yield Case(sizes, "dense" if zero else "strided", None)

    def _work(self, sizes: Mapping[str, int], discount: int) -> int:
        elements = [math.prod(shape_of(tensor, sizes)) // 2 for tensor in self.program.tensors.values()]
        return max(
            [
                *elements,
                *(space for statement in self.program.statements for space in _spaces(statement, sizes, discount)),
            ]
        )

    def pick(
        self, tiles: Mapping[str, int], shape: str, option: Option | None, discount: int, zero: str | None = None
    ) -> dict[str, int] | None:
        needs, when = (option.needs, option.when) if option else (make.TRUE, make.TRUE)
        conditions = [needs, when, *(condition for _, condition in self.program.requires)]
        constants = sorted({abs(e.value) for e in walk(*conditions) if e.op == "const" and 1 < abs(e.value) <= 1 << 17})
        granules = [*constants, 16] if option and option.family == "cuda" else constants or [2]
        fallback = None
        for attempt in range(_ATTEMPTS):
            sizes = dict(self.fixed)
            for name in self.free:
                size = self._draw(tiles.get(name), shape, shrink=attempt // 40)
                if (attempt and self.rng.random() < 0.5) or (
                    option and option.family == "cuda" and name in tiles and shape != "small" and attempt < 100
                ):
                    granule = int(self.rng.choice(granules)) if attempt else 16
                    size = (
                        granule + int(self.rng.integers(-1, 2))
                        if self.rng.random() < 0.1
                        else -(-size // granule) * granule
                    )
                sizes[name] = 0 if name == zero else size
            if attempt % 4 == 3 and len(self.free) > 1:  # for conditions such as M == N
                a, b = self.rng.choice(self.free, 2, replace=False)
                sizes[a] = 0 if a == zero else sizes[b]
            solvable = all(evaluate(size.scale, sizes) for size in self.solved)
            if solvable and is_legal(self.program, sizes) and evaluate(needs, sizes):
                if self._work(sizes, discount) > self.budget * (1 if attempt < 200 else 16):
                    continue
                if evaluate(when, sizes):
                    return sizes
                fallback = fallback or sizes
            if fallback and attempt > 30:
                break
        return fallback

    def _draw(self, tile: int | None, shape: str, shrink: int) -> int:
        if shape == "small":
            return int(self.rng.choice(_PRIMES))
        if tile is None:
            return int(self.rng.integers(1, 5))
        tile = max(1, tile >> shrink)
        if shape == "edge":
            return max(
                1, (tile if tile <= 1024 else int(self.rng.choice([tile, 1024, 256]))) + int(self.rng.choice([-1, 1]))
            )
        return 2 * tile + (16 * int(self.rng.integers(1, 4)) if tile >= 16 else 1)
