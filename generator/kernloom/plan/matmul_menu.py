"""The tilings that every matmul kernel is compiled with. At a call, a cost model picks among them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from kernloom.faults import SpecError
from kernloom.hardware.mma import FP8
from kernloom.language.tree import Statement
from kernloom.plan import matmul
from kernloom.plan.matmul import Matmul
from kernloom.plan.matmul_tiling import KEYS, natural_depth, plan_tiling
from kernloom.plan.model import Option, Target
from kernloom.spec.model import Schedule, Text

# Rows, columns and cluster, chosen by timing random sizes. Columns are shared among sums that lie side by side.
_LARGE = ((128, 256, 1, 1), (128, 256, 2, 1), (128, 192, 1, 1))
_BETWEEN = ((128, 224, 1, 1), (128, 160, 1, 1), (128, 96, 1, 1), (256, 176, 1, 2))  # they fill the last wave
_SMALL = ((128, 128, 1, 1), (128, 64, 1, 1), (64, 256, 1, 1), (64, 128, 1, 1), (64, 64, 1, 1))
# Swapped, a few rows of the product fit a tile's columns closely.
_FEW_ROWS = ((64, 16, 1, 1), (64, 32, 1, 1), (128, 32, 1, 1))
_SOME_ROWS = (
    (128, 96, 1, 1),
    (128, 160, 1, 1),
    (256, 160, 1, 1),
    (128, 144, 1, 1),
    (192, 144, 1, 1),
    (256, 144, 1, 1),
    (128, 208, 2, 1),
)


def _hopper_menu(problem: Matmul) -> Iterator[Schedule]:
    depth, share = natural_depth(problem), 1 << (len(problem.sums) - 1).bit_length()
    promotes = any(total.block or total.a.dtype in FP8 for total in problem.sums)
    plain = share == 1 and not promotes and problem.sums[0].b.k_major

    def tiling(shape: tuple[int, int, int, int], swap: bool = False) -> Schedule:
        rows, columns, down, across = shape
        deep = rows + columns <= 128 or columns <= 32
        cluster = (1, down * across) if problem.group else (down, across)
        return Schedule(
            tile=(rows, columns if swap else max(8, columns // share), depth * (2 if deep and not promotes else 1)),
            cluster=tuple(Text(str(count), Schedule().at) for count in cluster),
            defer=None if (rows, columns) == (128, 256) else False,
            swap=swap,
        )

    between = [each for each in _BETWEEN if plain and not (problem.group and each[0] > 128)]
    yield from (tiling(each) for each in (*_LARGE, *between, *_SMALL))
    if plain and not problem.group:
        yield Schedule(tile=(128, 192, depth), pingpong=True)
    if not problem.group and problem.sums[0].a.k_major:
        yield from (
            tiling(each, swap=True) for each in (*_FEW_ROWS, *(_SOME_ROWS if plain and not problem.batch else ()))
        )


def _portable_menu(problem: Matmul) -> Iterator[Schedule]:
    depth = natural_depth(problem)
    for rows, columns in ((128, 128), (64, 64), (16, 64)):
        yield Schedule(tile=(rows, max(16, columns >> (len(problem.sums) - 1).bit_length()), depth))


@dataclass(frozen=True)
class MatmulProblem:
    family = "matmul"
    keys = KEYS
    matmul: Matmul

    @property
    def stores(self) -> tuple[Statement, ...]:
        return self.matmul.stores

    def races(self, store: Statement, name: str) -> bool:
        return self.matmul.races(store, name)

    def options(self, schedule: Schedule | None, target: Target) -> list[Option]:
        if schedule:
            return [plan_tiling(self.matmul, schedule, target)]
        options: dict[str, Option] = {}
        for candidate in (_hopper_menu if target.arch.hopper else _portable_menu)(self.matmul):
            with suppress(SpecError):  # a wide epilogue leaves no room for the larger tiles
                option = plan_tiling(self.matmul, candidate, target, may_split=True)
                options[option.name] = option
        return list(options.values())


def match(stores: list[Statement], target: Target) -> MatmulProblem:
    return MatmulProblem(matmul.match(stores, target))
