"""Runs each kernel, variant and schedule against its own `compute`."""

import math
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernloom.binding._arrays import View, dense_strides
from kernloom.binding._runtime import Kernel
from kernloom.hardware.dtypes import CARRIERS, DType
from kernloom.plan.model import KernelPlan, VariantPlan
from kernloom.tools.cases import Case, SizePicker
from kernloom.tools.inputs import draw, draw_scalars, integer_uses, shape_of
from kernloom.tools.numbers import Array, from_bytes, to_bytes
from kernloom.tools.reference import Reference, Value

_GUARD_BYTES = 1024


@dataclass
class Outcome:
    cases: int = 0
    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class _Guarded:
    """A tensor inside a larger buffer that is otherwise poison."""

    def __init__(self, dtype: DType, shape: tuple[int, ...], layout: str, rng: np.random.Generator) -> None:
        self.dtype, size = dtype, dtype.bytes
        self.shape = (*shape[:-1], shape[-1] // 2) if dtype.is_packed else shape
        order, room, step, skipped = list(range(len(shape))), list(self.shape), 1, 0
        if layout == "padded" and shape:
            room[-1] = (room[-1] * size // 16 + 2) * 16 // size
        elif layout == "strided":
            room, skipped = [extent + int(rng.integers(0, 3)) for extent in room], 1
            step = int(rng.choice([1, 1, 2]))
            order = order if rng.random() < 0.6 else list(map(int, rng.permutation(order)))
        stored = dense_strides([room[axis] for axis in order])
        self.strides = [stored[order.index(axis)] * step for axis in range(len(shape))]
        self.offset = _GUARD_BYTES + skipped * size
        self.buffer = np.full(
            self.offset + math.prod(room) * step * size + _GUARD_BYTES, 0xFF if dtype.is_float else 0xA5, np.uint8
        )

    def elements(self, buffer: Array) -> Array:
        size = self.dtype.bytes
        return np.lib.stride_tricks.as_strided(
            buffer[self.offset :], (*self.shape, size), (*(stride * size for stride in self.strides), 1)
        )


def run_guarded(kernel: Kernel, tensors: Mapping[str, _Guarded], scalars: list[Any], schedule: int) -> dict[str, Array]:
    """Gives each buffer as the call left it."""
    library, addresses, after = kernel.library, {}, {}
    with ExitStack() as memory:
        views = []
        for name, tensor in tensors.items():
            addresses[name] = memory.enter_context(library.device_memory(tensor.buffer.nbytes))
            library.copy(addresses[name], tensor.buffer.ctypes.data, tensor.buffer.nbytes)
            views.append(
                View(
                    None,
                    "",
                    addresses[name] + tensor.offset,
                    CARRIERS.index(tensor.dtype.carrier),
                    tensor.shape,
                    tensor.strides,
                    0,
                )
            )
        kernel.invoke(views, scalars, schedule=schedule)
        for name, tensor in tensors.items():
            after[name] = np.empty_like(tensor.buffer)
            library.copy(after[name].ctypes.data, addresses[name], tensor.buffer.nbytes)
    return after


def mismatch(name: str, got: Array, wanted: Value) -> str | None:
    with np.errstate(all="ignore"):
        same = (got == wanted.exact) | ((got != got) & (wanted.exact != wanted.exact))
        miss = np.abs(got.astype(float) - wanted.exact.astype(float))
        slack = np.broadcast_to(wanted.slack, got.shape)
        wrong = ~(same | ((miss <= slack) & (slack > 0)) | np.isinf(slack))
        if not wrong.any():
            return None
        worst = np.unravel_index(np.argmax(np.where(wrong, np.nan_to_num(miss - slack, nan=np.inf) + 1, 0)), got.shape)
    at = ", ".join(map(str, worst)) or "()"
    return (
        f"{name}[{at}] is {got[worst]}, not {wanted.exact[worst]} ± {slack[worst]:.3g};"
        f" {wrong.sum()} of {wrong.size} elements are wrong"
    )


def run_case(
    plan: KernelPlan, variant: VariantPlan, kernel: Kernel, case: Case, rng: np.random.Generator, style: str
) -> str | None:
    """What went wrong, if anything."""
    program, uses = variant.program, integer_uses(variant.program)
    arguments = draw_scalars(plan.signature, program, case.sizes, rng, style, {})
    scalars = [scalar.converted(arguments[scalar.name], plan.name) for scalar in kernel.scalars]
    tensors = {}
    for parameter in plan.signature.tensors:
        tensor = program.tensors[parameter.name]
        shape = shape_of(tensor, case.sizes)
        guarded = tensors[tensor.name] = _Guarded(tensor.dtype, shape, case.layout, rng)
        if tensor.role != "output":
            arguments[tensor.name] = draw(tensor.dtype, shape, uses.get(tensor.name), case.sizes, rng, style)
            guarded.elements(guarded.buffer)[...] = to_bytes(arguments[tensor.name], tensor.dtype)
    after = run_guarded(kernel, tensors, scalars, case.option.number if case.option else -1)
    fast = any(schedule.fast_accumulation for schedule in plan.kernel.schedules)
    attention = any(option.family == "attention" for option in variant.launched)
    wanted = Reference(program, case.sizes, arguments, attention, fast).run() if program.statements else {}
    for name, guarded in tensors.items():
        if name in wanted and (
            fault := mismatch(name, from_bytes(guarded.elements(after[name]), guarded.dtype), wanted[name])
        ):
            return fault
        if program.tensors[name].role != "input":
            guarded.elements(after[name])[...] = guarded.elements(guarded.buffer)
        if (changed := np.flatnonzero(after[name] != guarded.buffer)).size:
            what = "the input" if program.tensors[name].role == "input" else "memory outside"
            return f"it wrote to {what} {name}, at byte {changed[0] - guarded.offset} from its start"
    return None


def _cases(picker: SizePicker, variant: VariantPlan, only_own: bool) -> Iterator[Case]:
    for option in variant.launched:
        if option.schedule or not only_own:
            yield from picker.cases(option)
    if not only_own:
        yield from picker.unforced_cases()


def check_kernel(
    plan: KernelPlan, kernel: Kernel, seed: int = 0, only_own: bool = False, progress: Any = None
) -> Outcome:
    """`only_own` passes over the built-in schedules. `progress` is called after each case."""
    outcome, simulated = Outcome(), kernel.library.simulated
    if not plan.kernel.compute:
        outcome.notes.append("it has no `compute`, so only its memory accesses are checked")
    order_before = os.environ.get("KERNLOOM_SIM_ORDER")
    for variant in next(iter(plan.variants.values())):
        title = f" ({variant.program.title})" * bool(variant.program.choices)
        rng = np.random.default_rng([seed, zlib.crc32(f"{plan.name}{title}".encode())])
        reached: set[str] = set()
        picker = SizePicker(plan.signature, variant.program, rng, 200_000 if simulated else 600_000)
        for case in _cases(picker, variant, only_own):
            os.environ["KERNLOOM_SIM_ORDER"] = order_before or ("early" if case.early else "late")
            try:
                fault = run_case(plan, variant, kernel, case, rng, "positive" if case.early else "normal")
            except (RuntimeError, ValueError, TypeError) as error:
                if (only_own or not plan.kernel.compute) and "no schedule takes" in str(error):
                    continue
                fault = str(error)
            finally:
                os.environ.pop("KERNLOOM_SIM_ORDER")
                os.environ |= {"KERNLOOM_SIM_ORDER": order_before} if order_before else {}
            taken = kernel.library.last_schedule()
            reached |= set(taken.split(", "))
            outcome.cases += 1
            if progress:
                progress()
            if fault:
                sizes = ", ".join(f"{name} = {size}" for name, size in case.sizes.items()) or "no sizes"
                outcome.failures.append(
                    f"`{plan.name}`{title} fails with {taken or 'no schedule'}, at {sizes}, on {case.layout} tensors,"
                    f" with seed {seed}: {fault}"
                )
                if len(outcome.failures) >= 3:
                    return outcome
        wanted = [option.name for option in variant.launched if option.schedule or not only_own]
        outcome.notes += [f"no sizes that were tried reach {name}{title}" for name in wanted if name not in reached]
    if not outcome.cases:
        outcome.failures.append(f"`{plan.name}` was not checked: no sizes that were tried meet its `requires`")
    return outcome
