"""The schedules that `tune` tries for a workload, as an author would write them."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from kernloom.language.algebra import evaluate
from kernloom.language.tree import Expr
from kernloom.plan.attention.option import AttentionOption
from kernloom.plan.attention.packed import PackedAttention
from kernloom.plan.map.option import MapOption
from kernloom.plan.matmul.option import MatmulOption
from kernloom.plan.matmul.tiling import natural_depth
from kernloom.plan.reduce.option import ReduceOption
from kernloom.tools.workloads import Run

Candidate = dict[str, Any]
_MOST_TILINGS = 28


def _matmul(option: MatmulOption, run: Run, multiprocessors: int) -> Iterator[Candidate]:
    """The tilings that waste least of the device, each with the settings that are worth a try on it."""
    problem = option.problem.swapped() if option.swap else option.problem
    depth, stacked = natural_depth(problem), len(problem.accumulators)

    def count(indices: tuple[Expr, ...]) -> int:
        return max(1, math.prod(evaluate(index.extent, run.sizes) for index in indices))

    if not option.warpgroups:
        for rows, columns, k in itertools.product((32, 64, 128, 256), (32, 64, 128, 256), (depth // 2, depth)):
            yield {"tile": [rows, columns, k]}
        return
    ranked = []
    for swap, rows, columns, split in itertools.product(
        (False, True), (64, 128, 192, 256), (8, *range(16, 257, 16)), (1, 2, 4)
    ):
        down, across = (
            (count(problem.columns), count(problem.rows)) if swap else (count(problem.rows), count(problem.columns))
        )
        tiles = count(problem.batch) * -(-down // rows) * -(-across // columns) * split
        width = columns * stacked
        if (
            (swap and (problem.group or across > 1024))
            or rows * width > 256 * 208
            or (split > 1 and tiles > multiprocessors)
        ):
            continue
        step = max(rows * width / 64, 1.6 * (rows + width)) + 0.1 * (rows + width)  # clocks to multiply, or to fetch
        ranked.append((-(-tiles // multiprocessors) * step * (1 / split + 0.02 * split), swap, rows, columns, split))
    for _, swap, rows, columns, split in sorted(ranked)[:_MOST_TILINGS]:
        base: Candidate = {
            "tile": [rows, columns, depth * (2 if rows + columns <= 160 and not option.phases[0].promotes else 1)]
        }
        base |= {"swap": True} if swap else {}
        if split > 1:
            yield base | {"split_k": split}
            continue
        yield base
        if rows * columns * stacked >= 128 * 128:
            clustered = base | {"cluster": [2, 1] if rows <= columns and not problem.group else [1, 2]}
            yield clustered
            if rows * width >= 128 * 256:  # a stage fewer leaves room to stage more of the result
                yield from (each | {"stages": 3} for each in (base, clustered))
            yield base | {"pingpong": True}


def candidates_for(run: Run, multiprocessors: int) -> list[Candidate]:
    """For the kernel's heaviest step. Many break a rule, and are dropped when they are planned."""
    options = [option for option in run.variant.launched if option.schedule is None]
    options = [each for each in options if not (isinstance(each, MatmulOption) and each.problem.is_converted)]
    options = [each for each in options if not isinstance(each, PackedAttention)]  # which no schedule names
    for family in (AttentionOption, MatmulOption, ReduceOption, MapOption):
        option = next((option for option in options if isinstance(option, family)), None)
        if isinstance(option, AttentionOption):
            prefill = [
                {"tile": [queries, keys], "stages": stages}
                for queries in (64, 128, 192)
                for keys in (64, 96, 128)
                for stages in (2, 3)
            ]
            decode = [
                {"tile": [16, keys], "stages": stages, "split_k": parts}
                for keys in (16, 32)
                for stages in (2, 3)
                for parts in (1, 2, 4, 16)
            ]
            return list(decode if evaluate(option.when, run.sizes) else prefill)
        if isinstance(option, MatmulOption):
            return list(_matmul(option, run, multiprocessors))
        if isinstance(option, ReduceOption):
            sharing: list[Candidate] = [
                {},
                *({"split_k": parts} for parts in (1, 4, 16, 64)),
                {"cluster": 4},
                {"cluster": 8},
            ]
            threads: list[Candidate] = [{}, {"threads": 256}, {"threads": 1024}]
            return [{"unroll": unroll} | a | b for unroll in (2, 4, 8) for a in threads for b in sharing]
        if isinstance(option, MapOption):
            unrolls: list[Candidate] = [{"unroll": unroll} for unroll in (1, 2, 4, 8)]
            if any(isinstance(each, MapOption) and each.staged for each in options):
                unrolls.append({})  # tiles refuse an `unroll`
            return [{"threads": threads} | unroll for threads in (128, 256, 512) for unroll in unrolls]
    return []
