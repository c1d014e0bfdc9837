"""Checks and times the sweep's cases on the GPU, inside a worker."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from field.checking import kernel_results, twin_results, worst_error, wrongness
from field.outcomes import Outcome
from field.problem import Twin
from field.racer import FIRST_CALL_SECONDS, ROUNDS, graph_of, release_memory, set_up_worker, with_keywords
from field.supervisor import TimeLimit
from method import argument_sets, duel

from sweep.cases import Case
from sweep.twins import arguments_of, twin_of

_TOLERANCE = 0.01


@cache
def _compiled(case: Case) -> Twin:
    return torch.compile(twin_of(case), dynamic=False)


def checked(case: Case, kernel: Callable[..., Any]) -> Outcome:
    arguments = arguments_of(case)
    error = worst_error(kernel_results(kernel, arguments, []), twin_results(twin_of(case), arguments, []))
    return Outcome(case.name, fault=wrongness(error, _TOLERANCE), error=error)


class SweepRacer:
    def __init__(self, package: Path, cases: Sequence[Case], time_limit: TimeLimit) -> None:
        set_up_worker(package.parent)
        self._library = importlib.import_module(package.name)
        self._cases, self._time_limit = {case.name: case for case in cases}, time_limit

    def prepare(self, name: str) -> None:
        case = self._cases[name]
        _compiled(case)(**arguments_of(case))
        release_memory()

    def race(self, name: str) -> Outcome:
        case, kernel = self._cases[name], getattr(self._library, name)
        with self._time_limit("the check", 5 * FIRST_CALL_SECONDS):
            outcome = checked(case, kernel)
        sets = argument_sets(partial(arguments_of, case))
        result = duel(*(graph_of(with_keywords(side), sets) for side in (kernel, _compiled(case))), ROUNDS)
        release_memory()
        return Outcome(name, outcome.fault, outcome.error, peer="compile", **asdict(result))
