"""The tilings that every matmul kernel is compiled with. At a call, a cost model picks among them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from kernloom.faults import SpecError
from kernloom.hardware.mma import FP8
from kernloom.language.tree import Statement
from kernloom.plan import matmul
from kernloom.plan.matmul import Matmul
from kernloom.plan.matmul_tiling import KEYS, natural_depth, plan_tiling
from kernloom.plan.model import Option, Target
from kernloom.spec.model import Schedule, Text


def _clustered(schedule: Schedule, down: int, across: int) -> Schedule:
    return replace(schedule, cluster=tuple(Text(str(count), schedule.at) for count in (down, across)))


def _hopper_menu(problem: Matmul) -> Iterator[Schedule]:
    depth = natural_depth(problem)
    share = 1 << (len(problem.sums) - 1).bit_length()
    promotes = any(total.block or total.a.dtype in FP8 for total in problem.sums)
    deep = depth if promotes else 2 * depth
    transposed = not all(total.b.k_major for total in problem.sums)

    def tiling(rows: int, columns: int, k: int = depth, **settings: bool) -> Schedule:
        return Schedule(tile=(rows, max(8, columns // share), k), **settings)  # type: ignore[arg-type]

    if promotes:
        yield _clustered(tiling(256, 128), 1, 2)
        yield tiling(256, 128)
        yield tiling(128, 192)
    else:
        yield tiling(128, 256)
        yield _clustered(tiling(128, 256), *((1, 2) if problem.group else (2, 1)))
        yield tiling(128, 192, defer=False)
        if not transposed and share == 1:
            yield tiling(128, 224, defer=False)
            yield tiling(128, 160, defer=False)
            if not problem.group:  # its tile order needs registers that 208 accumulators do not leave
                yield tiling(128, 208, pingpong=True)
    yield tiling(128, 128, defer=False)
    yield tiling(128, 64)
    yield tiling(64, 128)
    yield tiling(64, 64, deep)
    if not problem.group and problem.sums[0].a.k_major:
        for rows, columns in ((64, 16), (128, 16), (64, 32), (128, 32)):
            yield Schedule(tile=(rows, columns, deep), swap=True)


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
