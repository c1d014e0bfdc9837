"""Asks the real C++ cost model, with any constants, about the tilings of `linear`."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from kernloom.build.generate import read_specs
from kernloom.faults import Faults
from kernloom.hardware.architectures import HOPPER
from kernloom.plan.model import KernelPlan
from kernloom.plan.planner import plan_kernel
from kernloom.tools.call_values import run_at
from kernloom.tools.cards import Card
from kernloom.tools.dry_run import DryLauncher, compiled, dry_launchers, runtime_headers
from numpy.typing import NDArray

from cost_model.rates import HEADER, Rates
from cost_model.timings import Size

SPEC = Path(__file__).parents[2] / "specs/linear.yaml"

Floats = NDArray[np.float64]
Integers = NDArray[np.intc]


@cache
def dry_linear() -> tuple[KernelPlan, DryLauncher]:
    faults = Faults()
    kernels = read_specs([SPEC], faults, overlays=False).kernels
    faults.raise_any()
    plan = plan_kernel(next(kernel for kernel in kernels if kernel.name.value == "linear"), [HOPPER])
    return plan, dry_launchers([plan])[plan.name]


@cache
def _model() -> ctypes.CDLL:
    sources = {
        "model.cpp": Path(__file__).with_name("model.cpp").read_text(encoding="utf-8"),
        "cost_model.inc": HEADER.with_name("cost_model.cpp").read_text(encoding="utf-8"),
    }
    model = ctypes.CDLL(str(compiled(runtime_headers() | sources, "-O2", "-shared", "-fPIC")))
    model.estimate_each.argtypes = [ctypes.c_size_t, *[np.ctypeslib.ndpointer(flags="C")] * 4]
    model.estimate_each.restype = None
    return model


def asked_at(size: Size, card: Card) -> dict[str, bytes]:
    """What the real launcher asks the model about each tiling, in the order that it offers them."""
    plan, launcher = dry_linear()
    run = run_at(plan, size._asdict())
    names = {option.number: option.name for option in run.variant.launched}
    offers = launcher.call(run, HOPPER, card).choices[0].offers
    tilings = [offer for offer in offers if offer.number in names]  # a sum in slices is two launches, and no tiling
    return {names[offer.number]: bytes.fromhex(offer.estimate.question) for offer in tilings if offer.estimate}


@dataclass(frozen=True)
class Questions:
    """The arrays have a row for each size, and a column for each tiling."""

    tilings: list[str]
    asked: NDArray[np.uint8]
    clusters: Integers

    @staticmethod
    def about(calls: Sequence[tuple[Size, Card]]) -> "Questions":
        rows = [asked_at(size, card) for size, card in calls]
        asked = np.array([[np.frombuffer(question, np.uint8) for question in row.values()] for row in rows])
        clusters = np.array([[card.clusters] * len(rows[0]) for _, card in calls], np.intc)
        return Questions(list(rows[0]), asked, clusters)

    def __getitem__(self, rows: Any) -> "Questions":
        return Questions(self.tilings, self.asked[rows], self.clusters[rows])

    def estimates(self, rates: Rates, splits: Integers | None = None) -> tuple[Floats, Integers]:
        """The microseconds, and the splits that they are for. Without `splits`, the model chooses them."""
        model, shape = _model(), self.asked.shape[:2]
        for name, value in rates.items():
            ctypes.c_double.in_dll(model, name).value = value
        taken = np.zeros((*shape, 2), np.intc) if splits is None else splits.copy()
        microseconds = np.empty(shape)
        model.estimate_each(microseconds.size, self.asked, self.clusters, taken, microseconds)
        return microseconds, taken
