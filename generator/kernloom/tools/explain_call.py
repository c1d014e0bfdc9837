"""`kernloom explain`: one call of each kernel, as text or as JSON."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from kernloom.build.reports import Usage
from kernloom.hardware.architectures import Architecture
from kernloom.hardware.dtypes import DType
from kernloom.plan.model import KernelPlan
from kernloom.tools.call_values import MissingSizes, Values, names_of, run_at, spelled, wanted_values
from kernloom.tools.cards import usual_card
from kernloom.tools.dry_run import DryLauncher, RefusedCall, dry_launchers
from kernloom.tools.explain import built_usage, explain
from kernloom.tools.forecast import Forecast, LaunchForecast, forecast
from kernloom.tools.workloads import Run

_STATEMENTS_SHOWN = 3


@dataclass(frozen=True)
class Explanation:
    """Of one kernel on one architecture."""

    plan: KernelPlan
    arch: Architecture
    values: Values
    outcome: Forecast | RefusedCall

    @property
    def title(self) -> str:
        values = ",".join(f"{name}={spelled(value)}" for name, value in self.values.items())
        return f"{self.plan.name} on {self.arch.name}" + (f" at {values}" if values else "")

    @property
    def was_not_asked_for(self) -> bool:
        """A kernel without workloads, of which `--at` says nothing, has no call to show. That is no fault."""
        return isinstance(self.outcome, MissingSizes) and not self.values

    @property
    def error(self) -> str | None:
        if isinstance(self.outcome, Forecast) or self.was_not_asked_for:
            return None
        return f"{self.plan.kernel.name.at}: error: cannot call {self.title}: {self.outcome}"


def _explanation(launcher: DryLauncher, run: Run, arch: Architecture) -> Explanation:
    values = {**run.given, **run.variant.program.choices}
    try:
        return Explanation(run.plan, arch, values, forecast(launcher, run, arch, usual_card(arch)))
    except RefusedCall as refusal:
        return Explanation(run.plan, arch, values, refusal)


def explain_calls(plans: Sequence[KernelPlan], at: Values) -> list[Explanation]:
    runs: list[Run] = []
    found: dict[str, list[Explanation]] = {}
    for plan in plans:
        wanted = wanted_values(plan, at)
        try:
            runs.append(run_at(plan, wanted))
        except RefusedCall as refusal:
            found[plan.name] = [Explanation(plan, arch, wanted, refusal) for arch in plan.variants]
    launchers = dry_launchers([run.plan for run in runs])
    for run in runs:
        found[run.plan.name] = [_explanation(launchers[run.plan.name], run, arch) for arch in run.plan.variants]
    return [explanation for plan in plans for explanation in found[plan.name]]


def known_names(plans: Sequence[KernelPlan]) -> list[str]:
    return list(dict.fromkeys(name for plan in plans for name in names_of(plan)))


def _json_value(value: object) -> object:
    """JSON has no infinity."""
    return str(value) if isinstance(value, DType) or value in (math.inf, -math.inf) else value


def _json_object(explanation: Explanation) -> dict[str, Any]:
    card, outcome = usual_card(explanation.arch), explanation.outcome
    head = {
        "name": explanation.plan.name,
        "arch": explanation.arch.name,
        "card": card.name,
        "multiprocessors": card.multiprocessors,
        "at": {name: _json_value(value) for name, value in explanation.values.items()},
    }
    if isinstance(outcome, Forecast):
        return {**head, "microseconds": outcome.microseconds, **asdict(outcome)}
    nothing: dict[str, list[object]] = {"launches": [], "obstacles": [], "portions": []}
    return {**head, "microseconds": None, "scratch_bytes": None, **nothing, "error": str(outcome)}


def as_json(explanations: Sequence[Explanation]) -> str:
    return json.dumps(list(map(_json_object, explanations)), indent=2)


def _rounded(amount: float, units: Sequence[str]) -> str:
    """To three digits, in units that are each a thousand of the one before."""
    for unit in units:
        if amount < 999.5 or unit == units[-1]:
            break
        amount /= 1000
    return f"{amount:.3g} {unit}".strip() if amount < 999.5 else f"{amount:,.0f} {unit}"


def _bytes(count: int) -> str:
    return _rounded(count, ("bytes", "kB", "MB", "GB", "TB"))


def _operations(count: int) -> str:
    return f"{_rounded(count, ('', 'k', 'M', 'G', 'T', 'P'))} operations"


def _time(microseconds: float) -> str:
    return f"about {_rounded(microseconds, ('µs', 'ms', 's'))}"


def _extents(extents: Sequence[int]) -> str:
    shown = list(extents)
    while len(shown) > 1 and shown[-1] == 1:
        shown.pop()
    return " x ".join(f"{extent:,}" for extent in shown)


def _geometry(launch: LaunchForecast, usage: Usage | None) -> Iterator[str]:
    yield f"grid {_extents(launch.grid)}"
    yield f"block {launch.threads}"
    if math.prod(launch.cluster) > 1:
        yield f"cluster {_extents(launch.cluster)}"
    if launch.split > 1:
        yield f"split {launch.split}"
    if patch := launch.patch:
        fills = f"{patch.fills} fills" if patch.fills != 1 else "one fill"
        yield f"tile {' x '.join(map(str, patch.tile))} from {fills} of {patch.cells:,} positions"
    if launch.shared_bytes:
        yield f"{launch.shared_bytes:,} bytes of shared memory"
    if usage:
        yield f"{usage.registers} registers at entry, {usage.spilled_bytes} bytes of spills"


def _costs(launch: LaunchForecast) -> Iterator[str]:
    yield f"moves {_bytes(launch.bytes)}"
    if launch.tensor_core_operations:
        yield f"{_operations(launch.tensor_core_operations)} on tensor cores"
    if launch.operations:
        yield _operations(launch.operations) + " on ordinary cores" * bool(launch.tensor_core_operations)
    yield "no time is estimated for a hand-written body" if launch.microseconds is None else _time(launch.microseconds)


def _launch_lines(position: int, launch: LaunchForecast, usage: Mapping[str, Usage]) -> Iterator[str]:
    geometry = "  " + ", ".join(_geometry(launch, usage.get(launch.function)))
    if launch.continues:
        yield f"launch {position}: finishes launch {launch.continues}, whose bytes and operations include it"
        yield geometry
        return
    if launch.family == "copy":
        yield f"launch {position}: copies {launch.statements[0]}"
    else:
        yield f"launch {position}: {launch.family}, schedule {launch.schedule} ({launch.origin or 'built in'})"
        yield from (f"  | {statement}" for statement in launch.statements[:_STATEMENTS_SHOWN])
        if hidden := launch.statements[_STATEMENTS_SHOWN:]:
            yield f"  | {hidden[0]}" if len(hidden) == 1 else f"  | … and {len(hidden)} more statements"
    yield geometry
    yield "  " + ", ".join(_costs(launch))


def _forecast_lines(explanation: Explanation, outcome: Forecast, out: Path) -> Iterator[str]:
    count, card = len(outcome.launches), usual_card(explanation.arch)
    total = f", {_time(outcome.microseconds)}" if outcome.microseconds else ""
    yield f"{explanation.title}: {count} launch{'es' * (count != 1)}{total}"
    usage = built_usage(explanation.plan, explanation.arch, out)
    for position, launch in enumerate(outcome.launches, 1):
        yield from (f"  {line}" for line in _launch_lines(position, launch, usage))
    for portion in outcome.portions:
        yield f"  they run {portion.count} times, on {portion.length:,} of {portion.size} at a time"
    yield f"  scratch: {outcome.scratch_bytes:,} bytes"
    yield from (f"  off the fast path: {obstacle}" for obstacle in outcome.obstacles)
    rates = "" if explanation.arch.hopper else "; the times are at an H100's rates, and only a guide"
    yield f"  assumes dense tensors, and the {card.multiprocessors} multiprocessors of the {card.name}{rates}"


def _paragraph(explanation: Explanation, out: Path) -> str:
    if isinstance(explanation.outcome, Forecast):
        return "\n".join(_forecast_lines(explanation, explanation.outcome, out))
    return f"{explanation.title}: no call is shown; {explanation.outcome}"


def as_text(explanations: Sequence[Explanation], out: Path) -> str:
    """Leaves out the calls that have an `error`. With no call to show at all, it lists every schedule."""
    paragraphs = [_paragraph(explanation, out) for explanation in explanations if not explanation.error]
    if all(explanation.was_not_asked_for for explanation in explanations):
        plans = {explanation.plan.name: explanation.plan for explanation in explanations}
        return "\n".join([*(explain(plan, out) for plan in plans.values()), *paragraphs])
    return "\n\n".join(paragraphs)
