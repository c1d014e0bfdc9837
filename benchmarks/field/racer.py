"""Checks and times problems on the GPU, inside a worker."""

import importlib
import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch._dynamo
from method import Graph, Result, argument_sets, duel, time_once

from field.checking import kernel_results, twin_results, updates_of, worst_error, wrongness
from field.outcomes import Outcome, describe
from field.problem import Arguments, Call, Problem, Twin, all_problems
from field.supervisor import TimeLimit
from field.table import Entry, all_entries

ROUNDS = 4  # a round of the slowest problems takes seconds
FIRST_CALL_SECONDS = 2  # a kernel that takes longer counts as hung

# A kernel that is over both of these is timed by one call, since pairing would take long and change nothing.
SLOW_US = 10_000
SLOW_FACTOR = 5  # times the peer's time

Kernel = Callable[..., Any]
Contender = Callable[[Arguments], Call]  # gives the call to time


class GpuRacer:
    def __init__(self, libraries: Path, quick: bool, time_limit: TimeLimit) -> None:
        self._quick, self._time_limit = quick, time_limit
        self._twins: dict[str, tuple[Twin, Twin]] = {}
        set_up_worker(libraries)

    def prepare(self, name: str) -> None:
        if self._quick:
            return
        try:
            self._warm_up(all_problems()[name])
        except Exception as fault:  # its turn tries again, with the GPU's memory to itself
            print(f"preparing {name}: {describe(fault)}", file=sys.stderr)
        release_memory()

    def race(self, name: str) -> Outcome:
        entry = all_entries()[name]
        kernel = getattr(importlib.import_module(entry.library), name, None)
        if kernel is None:
            return Outcome(name, fault=f"not in the library `{entry.library}`")
        outcome = self._check_and_time(entry, all_problems()[name], kernel)
        release_memory()
        return outcome

    def _warm_up(self, problem: Problem) -> None:
        arguments, twin = problem.make(**problem.full)
        compiled = torch.compile(twin, dynamic=False)
        self._twins[problem.name] = twin, compiled
        compiled(**arguments)
        twin(**arguments)

    def _check_and_time(self, entry: Entry, problem: Problem, kernel: Kernel) -> Outcome:
        twin, compiled = self._twins.get(problem.name) or (problem.make(**problem.full)[1], None)
        torch.manual_seed(0)
        sets = argument_sets(lambda: problem.make(**problem.full)[0])
        checked = self._check(entry, problem, kernel, twin, sets[0])
        once_us = time_once(partial(kernel, **sets[0]))
        torch.cuda.empty_cache()  # a capture cannot take back the memory that the check has left in the cache
        if self._quick:
            return _time_alone(checked, entry, with_keywords(kernel), sets, once_us)
        peers = {
            "eager": with_keywords(twin),
            "compile": with_keywords(compiled or torch.compile(twin, dynamic=False)),
        }
        if problem.vendor:
            peers["vendor"] = problem.vendor
        return _time_against_peers(checked, peers, with_keywords(kernel), sets, once_us)

    def _check(self, entry: Entry, problem: Problem, kernel: Kernel, twin: Twin, arguments: Arguments) -> Outcome:
        updates = updates_of(entry.spec)
        torch.cuda.synchronize()
        with self._time_limit("the first call", FIRST_CALL_SECONDS):
            got = kernel_results(kernel, arguments, updates)
            torch.cuda.synchronize()
        try:
            error = worst_error(got, twin_results(twin, arguments, updates))
        except Exception as fault:
            return Outcome(entry.name, fault=f"could not be compared with its twin: {describe(fault)}")
        return Outcome(entry.name, fault=wrongness(error, problem.tolerance), error=error)


def set_up_worker(libraries: Path) -> None:
    sys.path.insert(0, str(libraries))
    torch.set_num_threads(1)
    # Some problems share a twin. Past these limits, torch.compile would quietly run it eagerly.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 1000
    torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured


def _time_alone(checked: Outcome, entry: Entry, ours: Contender, sets: Sequence[Arguments], once_us: float) -> Outcome:
    ours_us = once_us if once_us > SLOW_US else graph_of(ours, sets).least_us()
    ratio = entry.peer_us / ours_us
    return replace(checked, ratio=ratio, ours_us=ours_us, peer=entry.peer, peer_us=entry.peer_us, quick=True)


def _time_against_peers(
    checked: Outcome, peers: dict[str, Contender], ours: Contender, sets: Sequence[Arguments], once_us: float
) -> Outcome:
    graphs, times, faults = {}, {}, {}
    for title, peer in peers.items():
        try:
            graphs[title] = graph_of(peer, sets)
            times[title] = graphs[title].least_us()
        except Exception as fault:
            faults[title] = describe(fault)
    if not times:
        return replace(checked, fault=checked.fault or "no peer ran", peer_faults=faults)
    best = min(times, key=times.__getitem__)
    if once_us > max(SLOW_US, SLOW_FACTOR * times[best]):
        result = Result(times[best] / once_us, once_us, times[best])
    else:
        result = duel(graph_of(ours, sets), graphs[best], ROUNDS)
    return replace(checked, **asdict(result), peer=best, peer_times=times, peer_faults=faults)


def with_keywords(function: Callable[..., Any]) -> Contender:
    return lambda arguments: partial(function, **arguments)


def graph_of(contender: Contender, sets: Sequence[Arguments]) -> Graph:
    """The graph keeps the calls, and so the tensors that a vendor's call has laid out for itself."""
    return Graph(operator.call, [(contender(arguments),) for arguments in sets])


def release_memory() -> None:
    """For the other workers. It raises if a kernel has faulted, and the supervisor then replaces this worker."""
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
