"""What one call will do: its launches, what each costs, and what keeps it from the fast path."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from kernloom.hardware.architectures import Architecture
from kernloom.plan.attention.option import AttentionOption
from kernloom.plan.attention_backward.option import BackwardOption
from kernloom.plan.convolution.option import ConvolutionOption
from kernloom.plan.costs import LAUNCH_MICROSECONDS, Work, points, work_of
from kernloom.plan.option import RANK_COST, Option, Step
from kernloom.tools.cards import Card
from kernloom.tools.dry_run import DryLauncher
from kernloom.tools.obstacles import obstacles, options_by_number, tensor_title
from kernloom.tools.trace import Copy, Launch, Offer, Patch, Portion, Trace
from kernloom.tools.workloads import Run, cost_of, visible_share


@dataclass(frozen=True, kw_only=True)
class LaunchForecast:
    """The fields are the keys of `explain --json`."""

    family: str
    schedule: str
    origin: str | None = None  # where the spec gives the schedule; None if it is built in
    function: str
    statements: tuple[str, ...]
    grid: list[int]
    threads: int
    cluster: list[int]
    split: int  # the parts that each sum is cut into
    shared_bytes: int
    patch: Patch | None = None
    continues: int | None = None  # the earlier launch of the same schedule, counted from 1, whose figures cover this
    bytes: int = 0
    operations: int = 0  # on the ordinary cores
    tensor_core_operations: int = 0
    microseconds: float | None = 0  # None for a hand-written body


@dataclass(frozen=True)
class Forecast:
    scratch_bytes: int
    launches: list[LaunchForecast]
    obstacles: list[str]
    portions: list[Portion]  # the launches run once for each, and their figures are those of the first

    @property
    def microseconds(self) -> float | None:
        times = [launch.microseconds for launch in self.launches if launch.microseconds is not None]
        repeats = math.prod(portion.count for portion in self.portions)
        return round(repeats * sum(times), 2) if len(times) == len(self.launches) else None


def _unpriced(launch: Launch, family: str, schedule: str, statements: tuple[str, ...]) -> LaunchForecast:
    return LaunchForecast(
        family=family,
        schedule=schedule,
        function=launch.function,
        statements=statements,
        grid=launch.grid,
        threads=launch.threads,
        cluster=launch.cluster,
        split=launch.split or 1,
        shared_bytes=launch.shared_bytes,
        patch=launch.patch,
    )


def _priced(launch: LaunchForecast, work: Work, microseconds: float | None) -> LaunchForecast:
    return replace(
        launch,
        bytes=round(work.bytes),
        operations=round(work.operations),
        tensor_core_operations=round(work.products),
        microseconds=microseconds and round(microseconds, 2),
    )


def _copy_forecast(launch: Launch, copy: Copy) -> LaunchForecast:
    statement = f"{tensor_title(copy.tensor)} {'into' if copy.into_scratch else 'out of'} scratch memory"
    work = Work(bytes=2 * copy.bytes, launches=1)
    return _priced(_unpriced(launch, "copy", "copy", (statement,)), work, work.microseconds)


def _work_and_time(option: Option, offer: Offer, run: Run) -> tuple[Work, float | None]:
    if option.family == "cuda":  # only the spec says what a body does
        cost = cost_of(run)
        on_tensor_cores = cost.operations if cost.multiplies else 0
        return Work(cost.bytes, cost.operations - on_tensor_cores, on_tensor_cores), None
    if isinstance(option, ConvolutionOption):
        work = option.layer.work(option.stores, run.sizes)
        return work, max(offer.cost % RANK_COST + LAUNCH_MICROSECONDS, work.microseconds)
    work = work_of(option.family, option.stores, run.sizes)
    if any(store.slices for store in option.stores):  # each has only its share of the terms
        work = replace(work, products=work.products / points(option.stores[0].indices[:1], run.sizes))
    if isinstance(option, AttentionOption):
        share = visible_share(run, option.problem.key, option.problem.keys)
        work = replace(work, operations=work.operations * share, products=work.products * share)
    if isinstance(option, BackwardOption):  # its stores start from sums that are already made
        share = visible_share(run, option.problem.step, option.problem.steps)
        work = replace(work, products=option.problem.operations(run.sizes) * share)
    if (estimate := offer.estimate) and estimate.operations:
        # Of products that follow one another in a launch, the model is asked about the first.
        modelled = estimate.microseconds * max(1, work.products / estimate.operations)
        return work, max(modelled, work.moving_microseconds) + LAUNCH_MICROSECONDS
    return work, work.microseconds


def _launches(run: Run, trace: Trace, options: Mapping[int, tuple[Step, Option]]) -> Iterator[LaunchForecast]:
    first_launches: dict[int, int] = {}
    for position, launch in enumerate(trace.launches, 1):
        if launch.copy:
            yield _copy_forecast(launch, launch.copy)
            continue
        assert launch.choice
        offer = launch.choice.picked
        step, option = options[offer.number]
        forecast = _unpriced(launch, option.family, option.name, step.statements)
        if own := option.schedule:
            forecast = replace(forecast, origin=str(own.at), split=launch.split or own.split_k or 1)
        if (first := first_launches.setdefault(offer.number, position)) < position:
            yield replace(forecast, continues=first, microseconds=LAUNCH_MICROSECONDS)
        else:
            yield _priced(forecast, *_work_and_time(option, offer, run))


def forecast(launcher: DryLauncher, run: Run, arch: Architecture, card: Card) -> Forecast:
    choices = run.variant.program.choices
    run = replace(run, variant=next(each for each in run.plan.variants[arch] if each.program.choices == choices))
    trace = launcher.call(run, arch, card)
    first = replace(run, sizes={**run.sizes, **{portion.size: portion.length for portion in trace.portions}})
    launches = list(_launches(first, trace, options_by_number(run.variant.root)))
    return Forecast(trace.scratch_bytes, launches, obstacles(run, trace), trace.portions)
