"""Races memory-bound kernels of random ranks, reduced axes, extents and layouts against torch.compile.

    python benchmarks/run_sweep.py build --seed 7    needs Kernloom, and no GPU
    python benchmarks/run_sweep.py race --seed 7     needs PyTorch and a GPU, and no Kernloom

A ratio is the peer's time over ours, so above 1 is a win. The status is 1 if any case is wrong or fails.
"""

import argparse
import os
import statistics
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import yaml
from field.summary import outcome_line
from field.supervisor import supervise
from sweep.cases import Case, cases_of

LIBRARY = "swept"
BAR = 0.9
MOST_WORKERS = 14


def write_spec(cases: Sequence[Case], out: Path) -> Path:
    out.mkdir(parents=True, exist_ok=True)
    spec = out / f"{LIBRARY}.yaml"
    spec.write_text(yaml.safe_dump({"version": 1, "kernels": {c.name: c.spec() for c in cases}}, sort_keys=False))
    return spec


def build(cases: Sequence[Case], out: Path) -> int:
    command = [sys.executable, "-m", "kernloom", "build", write_spec(cases, out), "--name", LIBRARY, "--out", out]
    return subprocess.run(command, check=False).returncode


def race(cases: Sequence[Case], out: Path) -> int:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # the workers fill the cores themselves
    from sweep.racer import SweepRacer

    package = out.resolve() / "python" / LIBRARY
    if not package.is_dir():
        sys.exit(f"error: {out} has no library; `build` makes it")
    workers = min(len(os.sched_getaffinity(0)), MOST_WORKERS)
    outcomes = supervise([case.name for case in cases], partial(SweepRacer, package, cases), workers)
    ratios = []
    for case, outcome in zip(cases, outcomes, strict=True):
        print(f"{outcome_line(outcome)}  ({case.title})", flush=True)
        if outcome.ratio and not outcome.fault:
            ratios.append(outcome.ratio)
    if ratios:
        mean, slow = statistics.geometric_mean(ratios), sum(ratio < BAR for ratio in ratios)
        print(f"\ngeometric mean {mean:.3f}, lowest {min(ratios):.3f}, {slow} of {len(ratios)} under {BAR}")
    return int(len(ratios) < len(cases))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=("build", "race"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=64, help="of cases (default: 64)")
    parser.add_argument("--out", type=Path, default=Path(__file__).resolve().parents[1] / "out" / "sweep")
    options = parser.parse_args()
    command = build if options.command == "build" else race
    return command(cases_of(options.seed, options.count), options.out)


if __name__ == "__main__":
    sys.exit(main())
