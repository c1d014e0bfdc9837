"""Times each workload, and places it under the roofline."""

import importlib.util
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from kernloom.build.files import write_whole
from kernloom.build.loading import built_for_tools
from kernloom.build.settings import Settings
from kernloom.faults import KernloomError
from kernloom.hardware.dtypes import DType
from kernloom.hardware.gpu import Gpu, first_gpu
from kernloom.plan.model import KernelPlan
from kernloom.tools.timing import Stopwatch
from kernloom.tools.workloads import Cost, cost_of, runs_of

# Dense 16-bit operations that a multiprocessor's tensor cores finish in a clock, from NVIDIA's data sheets.
_TENSOR_RATES = {80: 2048, 86: 512, 89: 512, 90: 4096, 100: 8192, 120: 512}


@dataclass(frozen=True)
class Measurement:
    kernel: str
    workload: str
    schedule: str
    microseconds: float
    operations: float
    bytes: float
    tflops: float
    gigabytes_per_second: float
    peak_tflops: float
    peak_gigabytes_per_second: float
    roofline_share: float


def peak_tflops(gpu: Gpu, multiplies: DType | None) -> float:
    """At the highest clock, which a card under load does not hold."""
    rate = (
        _TENSOR_RATES.get(gpu.capability, 512) * 16 / multiplies.bits
        if multiplies
        else 128
        if gpu.capability == 80
        else 256
    )
    return rate * gpu.multiprocessors * gpu.clock_khz / 1e9


def measurement(kernel: str, workload: str, schedule: str, microseconds: float, cost: Cost, gpu: Gpu) -> Measurement:
    tflops, bandwidth = cost.operations / microseconds / 1e6, cost.bytes / microseconds / 1e3
    peaks = peak_tflops(gpu, cost.multiplies), gpu.memory_khz * gpu.bus_bits / 4e6
    share = max(tflops / peaks[0], bandwidth / peaks[1])
    return Measurement(
        kernel, workload, schedule, microseconds, cost.operations, cost.bytes, tflops, bandwidth, *peaks, share
    )


def plot_roofline(results: Sequence[Measurement], title: str, path: Path) -> None:
    from matplotlib.figure import Figure  # an extra

    figure = Figure(figsize=(10, 6), layout="constrained")
    axes = figure.subplots()
    bandwidth = results[0].peak_gigabytes_per_second / 1e3
    # A kernel that only moves data is drawn at a low intensity, where its height still shows its bandwidth.
    intensities = [(max(r.operations / r.bytes, 0.1), r) for r in results if r.bytes]
    points = [(x, x * r.gigabytes_per_second / 1e3, r) for x, r in intensities]
    left, right = 0.05, max([1e5, *(2 * x for x, _, _ in points)])
    for peak in sorted({result.peak_tflops for result in results}):
        axes.plot([left, peak / bandwidth, right], [left * bandwidth, peak, peak], color="grey")
        axes.annotate(f"{peak:.0f} TFLOP/s", (right, peak), ha="right", va="bottom", color="grey")
    for number, (intensity, tflops, result) in enumerate(points):
        axes.plot(intensity, tflops, "os^D"[number // 10 % 4], label=f"{result.kernel} {result.workload}")
    axes.set(xscale="log", yscale="log", xlabel="operations per byte", ylabel="TFLOP/s", title=title)
    figure.legend(loc="outside right upper", fontsize="x-small")
    try:
        figure.savefig(path)
    except ValueError as error:
        raise KernloomError(f"error: {path}: {error}") from None


def bench(plans: Sequence[KernelPlan], settings: Settings, json_file: str | None, plot: Path | None) -> None:
    if plot and not importlib.util.find_spec("matplotlib"):
        raise KernloomError("error: --plot needs matplotlib\n  fix: install it, or Kernloom's `plot` extra")
    runs = [run for plan in plans for run in runs_of(plan)]
    if not runs:
        raise KernloomError(
            "error: no kernel here has `workloads`\n  fix: add such as `workloads: [{M: 4096, N: 4096}]`"
        )
    gpu, library, results = first_gpu(), built_for_tools(settings), []
    assert gpu is not None
    table = sys.stderr if json_file == "-" else sys.stdout
    width = max(len(run.plan.name) + len(run.title) for run in runs) + 1
    print(f"{gpu.name:{width}} {'µs':>10} {'TFLOP/s':>8} {'GB/s':>7} {'roofline':>8}  schedule", file=table)
    for run in runs:
        try:
            with Stopwatch(run, library) as stopwatch:
                graph = stopwatch.capture(library.kernels[run.plan.name])
                (microseconds,) = stopwatch.microseconds([graph], rounds=7)
        except (RuntimeError, ValueError) as error:
            raise KernloomError(f"error: at {run.title}, {error}") from None
        results.append(
            result := measurement(run.plan.name, run.title, graph.schedule, max(microseconds, 1e-3), cost_of(run), gpu)
        )
        figures = (
            f"{microseconds:10.1f} {result.tflops:8.1f} {result.gigabytes_per_second:7.0f} {result.roofline_share:8.0%}"
        )
        print(f"{f'{run.plan.name} {run.title}':{width}} {figures}  {graph.schedule}", file=table, flush=True)
    report = json.dumps({"device": gpu.name, "results": list(map(asdict, results))}, indent=1) + "\n"
    if json_file == "-":
        print(report, end="")
    elif json_file:
        write_whole(Path(json_file), report)
    if plot:
        plot_roofline(results, gpu.name, plot)
