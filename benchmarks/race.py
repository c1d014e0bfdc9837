"""Races the built library against its peers, and prints a Markdown table.

    python benchmarks/race.py                  every line of workloads.tsv
    python benchmarks/race.py rows attention   the lines whose family or kernel is one of these
    python benchmarks/race.py --random 30      `linear` at seeded random sizes
    python benchmarks/race.py --against DIR    the peer is the same kernel of another build, such as a release's `out`

    kernloom build benchmarks/convolution.yaml --out out/convolution
    python benchmarks/race.py convolution --out out/convolution
    kernloom build benchmarks/sequences.yaml --out out/sequences
    python benchmarks/race.py scans --out out/sequences
    kernloom build benchmarks/gradients.yaml --out out/gradients
    python benchmarks/race.py gradients --out out/gradients

A ratio is the peer's time over ours, so above 1 is a win. It needs PyTorch, a GPU, and `scons` run first.
"""

import argparse
import csv
import importlib.util
import json
import random
import statistics
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import gradient_peers
import peers
import sequence_peers
import torch
from method import Graph, Result, argument_sets, duel

HERE = Path(__file__).parent
OTHER_BUILDS = {
    "portable",
    "convolution",
    "scans",
    "gradients",
}  # families that the examples' own library does not serve
OTHER_KERNELS = {  # that a contest calls too
    "packed_attention": {"batched": "attention"},
    "trained_attention_backward": {"forward": "trained_attention_forward"},
}
NO_SLOWER = "0.99"  # the bar against another build


def listed_workloads() -> list[dict[str, str]]:
    with (HERE / "workloads.tsv").open(newline="") as table:
        return list(csv.DictReader(table, delimiter="\t"))


def random_workloads(count: int, seed: int) -> list[dict[str, str]]:
    """M is uniform in its logarithm, from 1 to 16,384; N and K are multiples of 128, from 1,024 to 28,672."""
    rng = random.Random(seed)
    sizes = [
        f"M={round(2 ** rng.uniform(0, 14))} N={128 * rng.randint(8, 224)} K={128 * rng.randint(8, 224)}"
        for _ in range(count)
    ]
    return [{"family": "random", "kernel": "linear", "sizes": each, "bar": "0.85"} for each in sizes]


def import_build(out: Path, alias: str) -> ModuleType:
    """Every build's package is called `kernels`, so each of two needs another name."""
    spec = importlib.util.spec_from_file_location(alias, out / "python/kernels/__init__.py")
    sys.modules[alias] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


def contest_for(kernels: ModuleType, workload: dict[str, str]) -> peers.Contest:
    name = workload["kernel"]
    sizes = {key: json.loads(value) for key, value in (word.split("=") for word in workload["sizes"].split())}
    others = {role: getattr(kernels, other) for role, other in OTHER_KERNELS.get(name, {}).items()}
    module = next(each for each in (peers, sequence_peers, gradient_peers) if hasattr(each, name))
    return getattr(module, name)(getattr(kernels, name), **sizes, **others)


def between_builds(ours: peers.Contest, other: peers.Contest) -> peers.Contest:
    return peers.Contest("the other build", ours.make, ours.ours, other.ours, tolerance=ours.tolerance)


def worst_difference(contest: peers.Contest, arguments: Any) -> float:
    results = [
        call(*(a.clone() for a in given))
        for call, given in ((contest.ours, arguments), (contest.peer, contest.for_peer(*arguments)))
    ]
    pairs = zip(*(result if isinstance(result, tuple) else (result,) for result in results), strict=True)
    return max(
        ((ours.double() - theirs.double()).norm() / theirs.double().norm()).nan_to_num(1).item()
        for ours, theirs in pairs
    )


def race(contest: peers.Contest) -> tuple[Result, float]:
    """Also gives the control: the peer against itself."""
    sets = argument_sets(contest.make)
    if (difference := worst_difference(contest, sets[0])) > contest.tolerance:
        raise AssertionError(f"the results differ by {difference:.2g}")
    if contest.limit_us:
        ours = Graph(contest.ours, sets)
        alone = duel(ours, ours)
        return Result(contest.limit_us / alone.ours_us, alone.ours_us, contest.limit_us), alone.ratio
    peer = Graph(contest.peer, [contest.for_peer(*arguments) for arguments in sets])
    return duel(Graph(contest.ours, sets, peer.calls), peer), duel(peer, peer, 6).ratio


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("only", nargs="*", help="families or kernels")
    parser.add_argument("--out", type=Path, default=HERE.parent / "out", help="the build to race")
    parser.add_argument("--against", type=Path, metavar="DIR", help="a build to race in place of the peers")
    parser.add_argument("--random", type=int, metavar="COUNT")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    kernels = import_build(options.out, "kernels")
    other = options.against and import_build(options.against, "other_kernels")
    workloads = random_workloads(options.random, options.seed) if options.random else listed_workloads()
    wanted = set(options.only) or {workload["family"] for workload in workloads} - OTHER_BUILDS
    torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| kernel | sizes | peer | peer µs | ours µs | ratio | bar | control |\n|---|---|---|---|---|---|---|---|")
    ratios, wrong = [], 0
    for workload in workloads:
        if workload["family"] not in wanted and (workload["kernel"] not in wanted or workload["family"] == "portable"):
            continue
        contest, row = contest_for(kernels, workload), f"| {workload['kernel']} | {workload['sizes']} |"
        bar = workload["bar"]
        if other:
            contest, bar = between_builds(contest, contest_for(other, workload)), NO_SLOWER
        try:
            result, control = race(contest)
        except AssertionError as error:
            print(row, f"WRONG: {error} |", flush=True)
            wrong += 1
            continue
        missed = " **missed**" * (result.ratio < float(bar or 0))
        figures = f"{result.peer_us:.1f} | {result.ours_us:.1f} | {result.ratio:.3f}{missed} | {bar} | {control:.3f}"
        print(row, f"{contest.peer_name} | {figures} |", flush=True)
        ratios.append(result.ratio)
        torch.cuda.empty_cache()
    if ratios:
        print(f"\ngeometric mean {statistics.geometric_mean(ratios):.3f}, lowest {min(ratios):.3f}")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
