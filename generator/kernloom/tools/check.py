"""Runs each kernel, variant and schedule against its own `compute`."""

import itertools
import math
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from kernloom.binding._runtime import Kernel
from kernloom.faults import SpecError
from kernloom.plan.attention_backward.menu import FAMILY as BACKWARD
from kernloom.plan.model import KernelPlan, VariantPlan
from kernloom.spec.model import Role
from kernloom.spec.training import SAVED
from kernloom.tools.cases import Budget, Case, CasePicker
from kernloom.tools.differences import NotSmooth, wrong_gradient
from kernloom.tools.evaluation import RangeTooLong
from kernloom.tools.guards import Guarded, run_guarded
from kernloom.tools.inputs import draw, draw_scalars, integer_uses, shape_of
from kernloom.tools.numbers import Array, from_bytes, to_bytes
from kernloom.tools.pieces import Limits, on_all_cores
from kernloom.tools.reference import Reference
from kernloom.tools.saved import packed, unpacked
from kernloom.tools.slack import Value, distance
from kernloom.tools.workloads import runs_of

_MOST_FAILURES = 3
ON_THE_SIMULATOR = Budget(edge=200_000, long=1_200_000, workload=1 << 25)
ON_A_GPU = Budget(edge=600_000, long=2_400_000, workload=math.inf, fixed=1 << 28)


@dataclass
class Outcome:
    cases: int = 0
    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what the author may have expected to be checked
    skipped: list[str] = field(default_factory=list)  # what was too much for this machine, or for a launch
    failed_input: dict[str, Any] = field(default_factory=dict)  # the arguments of the first failure


def mismatch(name: str, got: Array, wanted: Value) -> str | None:
    found, exact, slack = (np.broadcast_to(each, got.shape).reshape(-1) for each in (got, wanted.exact, wanted.slack))

    def excess_in(start: int) -> tuple[float, int, int]:
        """The worst excess in this stretch, its position, and how many elements have one."""
        stretch = slice(start, start + Limits.wanted)
        excess = np.nan_to_num(distance(found[stretch], exact[stretch]) - slack[stretch], nan=0, posinf=np.inf)
        return excess.max(), start + int(excess.argmax()), int(np.count_nonzero(excess > 0))

    stretches = on_all_cores(excess_in, range(0, got.size, Limits.wanted))
    if not (count := sum(wrong for _, _, wrong in stretches)):
        return None
    worst = max(stretches)[1]
    at = ", ".join(map(str, np.unravel_index(worst, got.shape))) or "()"
    return (
        f"{name}[{at}] is {found[worst]}, not {exact[worst]} ± {slack[worst]:.3g};"
        f" {count} of {got.size} elements are wrong"
    )


def draw_arguments(plan: KernelPlan, variant: VariantPlan, case: Case, rng: np.random.Generator) -> dict[str, Any]:
    program, uses = variant.program, integer_uses(variant.program)
    arguments = draw_scalars(plan.signature, program, case.sizes, rng, case.style, case.scalars)
    for tensor in (*program.tensors.values(), *program.saved):
        if tensor.role is not Role.OUTPUT:
            shape = shape_of(tensor, case.sizes)
            arguments[tensor.name] = draw(tensor.dtype, shape, uses.get(tensor.name), case.sizes, rng, case.style)
    return arguments | ({SAVED: packed(program, case.sizes, arguments)} if program.origin else {})


def run_case(
    plan: KernelPlan,
    variant: VariantPlan,
    kernel: Kernel,
    case: Case,
    arguments: Mapping[str, Any],
    rng: np.random.Generator,
    note_skipped: Callable[[str], object] = print,
) -> str | None:
    """What went wrong, if anything."""
    program = variant.program
    scalars = kernel.converted([arguments[scalar.name] for scalar in kernel.scalars])
    tensors = {}
    for tensor in program.tensors.values():
        layout = "dense" if plan.kernel.origin and tensor.name == SAVED else case.layout
        guarded = tensors[tensor.name] = Guarded(tensor.dtype, shape_of(tensor, case.sizes), layout, rng)
        if tensor.role is not Role.OUTPUT:
            guarded.fill(guarded.buffer, to_bytes(arguments[tensor.name], tensor.dtype))
    fast = any(schedule.fast_accumulation for schedule in plan.kernel.schedules)
    attention, backward = map(variant.root.holds, ("attention", BACKWARD))
    reference = Reference(program, case.sizes, arguments, attention or backward, fast, convolution=variant.convolves)
    wanted = reference.run() if program.statements else {}  # first, since it refuses a range that would never end
    if backward:  # a mask may hide a NaN that its zero would have been multiplied by
        wanted = {name: Value(v.exact, np.where(np.isfinite(v.exact), v.slack, np.inf)) for name, v in wanted.items()}
    with _simulated_order(case.early):
        after = run_guarded(kernel, tensors, scalars, case.option.number if case.option else -1)
    for name, share in reference.sampled.items():
        note_skipped(f"some of `{name}` at {_sizes_of(case)}: it ran whole, but NumPy could afford only {share:.1%}")
    if program.saved and not program.origin:
        for name, got in unpacked(program, case.sizes, tensors[SAVED].elements(after[SAVED]).reshape(-1)).items():
            if fault := mismatch(name, got, wanted[name]):
                return fault
    for name, guarded in tensors.items():
        if name in wanted and (
            fault := mismatch(name, from_bytes(guarded.elements(after[name]), guarded.dtype), wanted[name])
        ):
            return fault
        if program.tensors[name].role is not Role.INPUT:
            guarded.fill(after[name], guarded.elements(guarded.buffer))
        if (changed := np.flatnonzero(after[name] != guarded.buffer)).size:
            what = "the input" if program.tensors[name].role is Role.INPUT else "memory outside"
            return f"it wrote to {what} {name}, at byte {changed[0] - guarded.offset} from its start"
    return None


@contextmanager
def _simulated_order(early: bool) -> Iterator[None]:
    """The user's own choice stands."""
    if "KERNLOOM_SIM_ORDER" in os.environ:
        yield
        return
    os.environ["KERNLOOM_SIM_ORDER"] = "early" if early else "late"
    try:
        yield
    finally:
        del os.environ["KERNLOOM_SIM_ORDER"]


def _described(name: str, value: Any) -> str:
    values = np.asarray(value)
    if values.size <= 8:
        return f"{name} = {values.tolist()}"
    numbers = values[values == values]
    span = f" from {numbers.min()} to {numbers.max()}" if numbers.size else ""
    nans = f", {values.size - numbers.size} NaN" if numbers.size < values.size else ""
    return f"{name} has {values.size} values{span}{nans}"


def _sizes_of(case: Case) -> str:
    return ", ".join(f"{name} = {size}" for name, size in case.sizes.items()) or "no sizes"


def _workload_cases(plan: KernelPlan, picker: CasePicker, outcome: Outcome) -> Iterator[Case]:
    try:
        runs = list(runs_of(plan)) if picker.budget.workload else []
    except SpecError as error:
        outcome.skipped.append(f"the workloads, because of {error.faults[0].at}: {error.faults[0].message}")
        return
    for run in runs:
        if run.variant is picker.variant:
            cases = picker.for_workload(run)
            if [case.sizes for case in cases] != [run.sizes]:
                kept = [name for name in picker.free if any(case.sizes[name] == run.sizes[name] for case in cases)]
                instead = f"; it ran {', '.join(kept)} at full size, one at a time" * bool(kept)
                outcome.skipped.append(f"the workload {run.title}, which is too large for the simulator{instead}")
            yield from cases


def gradient_fault(plan: KernelPlan, picker: CasePicker) -> str | None:
    """Of the derived statements, at a few small sizes. Raises NotSmooth if none of them could tell."""
    verdicts = []
    for case in picker.for_differences():
        with suppress(NotSmooth, RangeTooLong):
            arguments = draw_arguments(plan, picker.variant, case, picker.rng)
            fault = wrong_gradient(picker.variant.program, case.sizes, arguments, picker.rng)
            verdicts.append(fault and f"at {_sizes_of(case)}: {fault}")
    if not verdicts:
        raise NotSmooth
    return next(filter(None, verdicts), None)


def _check_gradients(plan: KernelPlan, picker: CasePicker, outcome: Outcome, title: str) -> None:
    try:
        if fault := gradient_fault(plan, picker):
            outcome.failures.append(f"{title} fails {fault}")
    except NotSmooth:
        outcome.notes.append(f"{title} was not held to differences, since no input that was tried is finite and smooth")


def check_kernel(
    plan: KernelPlan,
    kernel: Kernel,
    seed: int = 0,
    only_own: bool = False,
    progress: Callable[[], object] = lambda: None,
    workloads: bool = True,
    budget: Budget | None = None,
) -> Outcome:
    """`only_own` passes over the built-in schedules. `progress` is called after each case."""
    outcome = Outcome()
    budget = budget or (ON_THE_SIMULATOR if kernel.library.simulated else ON_A_GPU)
    budget = budget if workloads else replace(budget, workload=0)
    if not plan.kernel.compute:
        outcome.notes.append("it has no `compute`, so only its memory accesses are checked")
    for variant in next(iter(plan.variants.values())):
        title = f" ({variant.program.title})" * bool(variant.program.choices)
        rng = np.random.default_rng([seed, zlib.crc32(f"{plan.name}{title}".encode())])
        reached: set[str] = set()
        picker = CasePicker(plan.signature, variant, rng, budget)
        for case in itertools.chain(picker.cases(only_own), _workload_cases(plan, picker, outcome)):
            arguments = {}
            try:
                arguments = draw_arguments(plan, variant, case, rng)
                fault = run_case(plan, variant, kernel, case, arguments, rng, outcome.skipped.append)
            except RangeTooLong as error:
                outcome.skipped.append(f"{_sizes_of(case)}{title} on {case.style.description}, where {error}")
                continue
            except MemoryError:
                outcome.skipped.append(f"{_sizes_of(case)}{title}, which is too large for this machine's memory")
                continue
            except (RuntimeError, ValueError, TypeError) as error:
                if (only_own or not plan.kernel.compute) and "no schedule takes" in str(error):
                    continue
                if case.may_refuse and isinstance(error, ValueError) and "limit" in str(error):
                    outcome.skipped.append(f"{_sizes_of(case)}{title}, which the call refuses: {error}")
                    continue
                fault = str(error)
            taken = kernel.library.last_schedule()
            reached |= set(taken.split(", "))
            outcome.cases += 1
            progress()
            if fault:
                outcome.failed_input = outcome.failed_input or arguments
                outcome.failures.append(
                    f"`{plan.name}`{title} fails with {taken or 'no schedule'}, at {_sizes_of(case)},"
                    f" on {case.layout} tensors of {case.style.description}, with seed {seed}: {fault}"
                    f"\n  input: {'; '.join(_described(name, value) for name, value in arguments.items())}"
                )
                if len(outcome.failures) >= _MOST_FAILURES:
                    return outcome
        if variant.program.origin:
            _check_gradients(plan, picker, outcome, f"`{plan.name}`{title}")
        wanted = [option.name for option in picker.options(only_own)]
        outcome.notes += [f"no sizes that were tried reach {name}{title}" for name in wanted if name not in reached]
    if not outcome.cases:
        cause = "no sizes that were tried meet its `requires`"
        if picker.is_too_large():
            cause = "even its smallest sizes are too much work; give it a workload, and check it on a GPU"
        outcome.failures.append(f"`{plan.name}` was not checked: {cause}")
    return outcome


def save_arguments(path: Path, arguments: Mapping[str, Any]) -> None:
    """As np.savez would, but an argument may be named `file`."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, value in arguments.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, value)
