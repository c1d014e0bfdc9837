"""What keeps one call from the fast path, in words."""

from collections.abc import Iterator, Mapping

from kernloom.language.algebra import evaluate
from kernloom.language.kinds import Op
from kernloom.language.show import show
from kernloom.language.tree import Expr
from kernloom.plan.option import Option, Step
from kernloom.plan.reduce.option import ReduceOption
from kernloom.tools.trace import Choice, Copy, Misalignment, Offer, Trace
from kernloom.tools.workloads import Run

_NAMES_SHOWN = 2


def _steps_from(step: Step) -> Iterator[Step]:
    yield step
    for option in step.options:
        for earlier in option.prelude:
            yield from _steps_from(earlier)


def options_by_number(root: Step) -> dict[int, tuple[Step, Option]]:
    return {option.number: (step, option) for step in _steps_from(root) for option in step.options}


def _some_of(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return f"{', '.join(names[:_NAMES_SHOWN])} and {more} more" if more > 0 else " and ".join(names)


def tensor_title(name: str) -> str:
    return "an intermediate" if name == "scratch memory" else f"`{name}`"


def _false_terms(condition: Expr, sizes: Mapping[str, int]) -> Iterator[str]:
    if condition.op is Op.AND:
        for term in condition.args:
            yield from _false_terms(term, sizes)
    elif not evaluate(condition, sizes):
        yield f"`{show(condition)}`"


def _misaligned(found: Misalignment) -> str:
    name = tensor_title(found.tensor)
    if found.pitch:
        return f"the rows of {name} are {found.pitch:,} bytes apart, which is not a multiple of {found.alignment}"
    return f"the rows of {name} are not contiguous and aligned to {found.alignment} bytes"


def _reads_rows_twice(option: Option) -> bool:
    return isinstance(option, ReduceOption) and option.rereads


def _misfit(offer: Offer, option: Option, taken: Option, sizes: Mapping[str, int]) -> str | None:
    """Why a schedule does not fit, unless the one that was taken is meant for just that case."""
    if (taken.vectors if taken.merged else option.merged) and not option.schedule:
        return None
    if term := next(_false_terms(option.needs, sizes), None):
        return f"{term} is false"
    if offer.misalignment:
        return _misaligned(offer.misalignment)
    if option.family == "cuda":
        return "TMA cannot address one of its tensors: an axis reaches 2^30, or a stored row is no multiple of 16 bytes"
    if option.family == "convolution":
        return "its channels, its taps or its count of tiles reach 2^31"
    if option.family == "matmul":
        return "a side of the product, or its count of tiles, reaches 2^31"
    if isinstance(option, ReduceOption) and option.resident and not option.skew:
        if _reads_rows_twice(taken):
            return "a row is too long for the registers, so it is read more than once"
        return "a row is too long for the registers" if option.schedule else None
    return None


def _passed_over(choice: Choice, options: Mapping[int, tuple[Step, Option]], sizes: Mapping[str, int]) -> Iterator[str]:
    _, taken = options[choice.picked.number]
    names_by_reason: dict[str, list[str]] = {}
    unmet = []
    for offer in choice.preferred:
        _, option = options[offer.number]
        if offer.wanted and (reason := _misfit(offer, option, taken, sizes)):
            names_by_reason.setdefault(reason, []).append(option.name)
        elif not offer.wanted and option.schedule and not taken.schedule:
            unmet.append(next(_false_terms(option.when, sizes), f"`{show(option.when)}`"))
    for reason, names in names_by_reason.items():
        yield f"{_some_of(names)} {'does' if len(names) == 1 else 'do'} not fit: {reason}"
    if unmet:
        yield f"the spec's own schedules are for other sizes: {_some_of(list(dict.fromkeys(unmet)))}"


def _copied(copy: Copy) -> str:
    name = tensor_title(copy.tensor)
    if not copy.into_scratch:
        return f"{name} is written to scratch memory and then copied, since its axes do not fold into rows and columns"
    if copy.pitch:
        return f"{name} is repacked, since its rows are {copy.pitch:,} bytes apart, which is not a multiple of 16"
    return f"{name} is repacked, since its axes do not lie in the order that the schedule reads them"


def obstacles(run: Run, trace: Trace) -> list[str]:
    options = options_by_number(run.variant.root)
    found = [str(notice) for notice in run.plan.notices]
    for choice in trace.choices:
        found += _passed_over(choice, options, run.sizes)
        own = [n for n, launch in enumerate(trace.launches, 1) if launch.choice is choice and not launch.copy]
        step, _ = options[choice.picked.number]
        if own and choice.stores_without_tma:
            found.append(f"launch {own[0]} stores without TMA, which needs contiguous rows in multiples of 16 bytes")
        if own and step.not_fused:
            found.append(f"launch {own[-1]} is not fused with what follows: {step.not_fused}")
    found += [_copied(launch.copy) for launch in trace.launches if launch.copy]
    return list(dict.fromkeys(found))
