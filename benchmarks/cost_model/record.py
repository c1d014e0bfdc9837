"""Times every tiling of `linear` at seeded random sizes, and writes a row as soon as it is measured.

It needs a Hopper GPU, PyTorch and the examples' built library, and nothing else of Kernloom.
"""

import argparse
import ctypes
import importlib
import itertools
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, TextIO

import torch
from method import Graph, argument_sets, duel

from cost_model.timings import RECORDED, Size, Split, Timing, head_text, row_text

MOST_OPERATIONS = 2.2e12  # about 3 ms, which is long enough for blocks to drift apart
CONTENDER = 1.25  # a tiling within this factor of the fastest gets more rounds
ROUNDS_OF_A_CONTENDER = 4
OWN_CHOICE = -1

Tensors = tuple[torch.Tensor, ...]


def random_sizes(seed: int) -> Iterator[Size]:
    """Uniform in their logarithms. One in eight has rows that start off the 128-byte lines of L2."""
    rng = random.Random(f"cost model {seed}")
    while True:
        step = 8 if rng.random() < 1 / 8 else 128
        columns, depth = (step * round(2 ** rng.uniform(9, 14.8) / step) for _ in range(2))
        size = Size(round(2 ** rng.uniform(0, 14)), columns, depth)
        if 2 * size.M * size.N * size.K <= MOST_OPERATIONS:
            yield size


class Report(ctypes.Structure):
    """As in host/call.h."""

    _fields_ = (
        ("ordinal", ctypes.c_int),
        ("architecture", ctypes.c_int),
        ("multiprocessors", ctypes.c_int),
        ("capability", ctypes.c_int),
        ("clusters", ctypes.c_int * 9),
        ("grid", ctypes.c_int64 * 3),
        ("threads", ctypes.c_int64),
        ("shared_bytes", ctypes.c_int64),
        ("cluster", ctypes.c_int64 * 3),
        ("overlaps_previous", ctypes.c_bool),
    )


@dataclass(frozen=True)
class Launched:
    tiling: str
    split: Split
    clusters: tuple[int, ...]  # of the device


class Linear:
    """`linear` of a built package, with the choice of tiling taken from it."""

    def __init__(self, package: ModuleType) -> None:
        self._arrays = importlib.import_module(f"{package.__name__}._arrays")
        self._library = next(value for value in vars(package).values() if type(value).__name__ == "Library")
        if "linear" not in self._library.kernels:
            sys.exit(f"error: {package.__file__} has no kernel `linear`; build the examples with `scons`")
        self._kernel = self._library.kernels["linear"]
        self.device = "cpu" if self._library.simulated else "cuda"

    def arguments(self, size: Size) -> Tensors:
        shapes = ((size.M, size.K), (size.N, size.K), (size.M, size.N))
        return tuple(torch.randn(shape, dtype=torch.bfloat16, device=self.device) for shape in shapes)

    def call(self, schedule: int, *tensors: torch.Tensor, report: int = 0) -> None:
        stream = self._arrays.current_stream(tensors)
        views = [self._arrays.view_of(tensor, stream, "linear") for tensor in tensors]
        self._kernel.invoke(views, (), stream, schedule, report=report)

    def launched(self, schedule: int, tensors: Tensors) -> Launched:
        report = Report()
        self.call(schedule, *tensors, report=ctypes.addressof(report))
        parts = report.grid[1]
        split = Split(parts, report.cluster[0]) if parts > 1 else Split()
        return Launched(self._library.last_schedule(), split, tuple(report.clusters[1:]))

    def tilings(self, tensors: Tensors) -> list[Launched]:
        """By number. After the last come sums in slices, which are two launches, and the library's own choice."""
        found: list[Launched] = []
        while (launched := self.launched(len(found), tensors)) not in found and "," not in launched.tiling:
            found.append(launched)
        return found


def time_tilings(call: Callable[..., Any], count: int, sets: list[Tensors]) -> list[float]:
    """Each duels the library's own choice, so that the card's throttling cancels out of their ratios."""
    own = Graph(partial(call, OWN_CHOICE), sets)
    graphs = [Graph(partial(call, number), sets, own.calls) for number in range(count)]
    duels = [duel(graph, own, 1) for graph in graphs]
    best_ratio = max(result.ratio for result in duels)
    for number, graph in enumerate(graphs):
        if duels[number].ratio * CONTENDER >= best_ratio:
            duels[number] = duel(graph, own, ROUNDS_OF_A_CONTENDER)
    own_microseconds = statistics.median(result.peer_us for result in duels)
    return [own_microseconds / result.ratio for result in duels]


def record(linear: Linear, sizes: Iterable[Size], card: str, table: TextIO, seconds: float) -> int:
    """Starts no size after `seconds`. Gives the count of rows."""
    deadline, rows = time.monotonic() + seconds, 0
    for size in sizes:
        sets = argument_sets(partial(linear.arguments, size))
        launches = linear.tilings(sets[0])
        names = [launched.tiling for launched in launches]
        times = time_tilings(linear.call, len(launches), sets)
        timings = {each.tiling: Timing(us, each.split) for each, us in zip(launches, times, strict=True)}
        if not rows:
            table.write(head_text(card, launches[0].clusters, names))
        table.write(row_text(size, timings, names))
        table.flush()
        rows += 1
        if time.monotonic() >= deadline:
            break
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", nargs="?", type=Path, default=RECORDED, help="to write (default: timings.tsv)")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[2] / "out", help="the build to time")
    parser.add_argument("--sizes", type=int, default=120, metavar="COUNT")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=240, help="after which it stops early")
    options = parser.parse_args()
    if options.sizes < 1:
        parser.error("--sizes must be at least 1")
    if options.table.exists():
        parser.error(f"{options.table} exists; remove it, or name another file")
    if not (options.out / "python/kernels").is_dir():
        parser.error(f"there is no built library in {options.out}; run `scons`, or give --out")
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
        sys.exit("error: the cost model is of Hopper GPUs, and PyTorch finds none")
    sys.path.insert(0, str(options.out / "python"))
    linear = Linear(importlib.import_module("kernels"))
    if linear.device != "cuda":
        parser.error(f"{options.out} was built for the simulator")
    torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    sizes = itertools.islice(random_sizes(options.seed), options.sizes)
    with options.table.open("w", encoding="utf-8") as table:
        rows = record(linear, sizes, torch.cuda.get_device_name(), table, options.seconds)
    print(f"wrote {rows} of {options.sizes} sizes to {options.table}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
