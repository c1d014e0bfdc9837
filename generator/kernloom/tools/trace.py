"""What a launcher did in a dry run, read from the events that native/dry_run/ prints."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Misalignment:
    tensor: str
    alignment: int  # the bytes that a vector needs
    pitch: int  # bytes between rows that are not a multiple of it; 0 if something else is amiss


@dataclass(frozen=True)
class Estimate:
    """The cost model's, for one tiling of a product."""

    microseconds: float
    operations: float  # that it counted
    question: str  # the bytes of the model's `Question`, in hexadecimal


@dataclass(frozen=True)
class Offer:
    number: int  # of the option
    fits: bool
    wanted: bool  # by its `when`
    cost: float
    misalignment: Misalignment | None
    estimate: Estimate | None
    split: int | None


@dataclass
class Choice:
    offers: list[Offer]
    picked: Offer
    stores_without_tma: bool = False

    @property
    def preferred(self) -> list[Offer]:
        """Those that would have been picked instead, had they fitted and been wanted."""
        by_preference = sorted(self.offers, key=lambda offer: offer.cost)
        return by_preference[: by_preference.index(self.picked)]


@dataclass(frozen=True)
class Copy:
    tensor: str
    into_scratch: bool  # and else out of it
    bytes: int
    pitch: int  # bytes between the tensor's rows that are not a multiple of 16; else 0


@dataclass(frozen=True)
class Patch:
    """What each block of a convolution takes."""

    tile: list[int]  # positions of each phase, along each axis
    cells: int  # positions of the input that it reads for them
    fills: int  # times that it loads those, for other channels or taps
    folds_taps: bool  # few channels share their 16 bytes with several taps


@dataclass(frozen=True)
class Launch:
    function: str
    grid: list[int]
    cluster: list[int]
    threads: int
    shared_bytes: int
    split: int | None  # the parts that a sum is cut into, where the launcher decides that
    copy: Copy | None  # if it is the runtime's own kernel
    patch: Patch | None
    choice: Choice | None  # None before the first choice is made


@dataclass(frozen=True)
class Portion:
    size: str
    length: int  # the last may be shorter
    count: int


@dataclass
class Trace:
    choices: list[Choice] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    portions: list[Portion] = field(default_factory=list)  # the choices and launches are those of the first
    scratch_bytes: int = 0  # all of it is held until the call ends


class _Reader:
    """Has a method for each event."""

    def __init__(self) -> None:
        self.trace = Trace()
        self._running: list[Choice] = []  # a schedule's own steps make choices within its choice
        self._offers: list[Offer] = []
        self._copy: Copy | None = None
        self._patch: Patch | None = None
        self._repeats_within: Choice | None = None
        self._forget_remarks()

    def _forget_remarks(self) -> None:
        self._misalignment: Misalignment | None = None
        self._estimate: Estimate | None = None
        self._split: int | None = None

    def misaligned(self, **fields: Any) -> None:
        self._misalignment = Misalignment(**fields)

    def estimated(self, **fields: Any) -> None:
        self._estimate = Estimate(**fields)

    def split(self, parts: int) -> None:
        self._split = parts

    def offered(self, **fields: Any) -> None:
        self._offers.append(
            Offer(**fields, misalignment=self._misalignment, estimate=self._estimate, split=self._split)
        )
        self._forget_remarks()

    def picked(self, number: int) -> None:
        choice = Choice(self._offers, next(offer for offer in self._offers if offer.number == number))
        self._offers = []
        self._running.append(choice)
        if not self._repeats_within:
            self.trace.choices.append(choice)

    def portioned(self, **fields: Any) -> None:
        if not self._repeats_within:
            self.trace.portions.append(Portion(**fields))

    def repeated(self) -> None:
        self._repeats_within = self._running[-1]

    def finished(self) -> None:
        if self._running.pop() is self._repeats_within:
            self._repeats_within = None
        self._forget_remarks()

    def copied(self, **fields: Any) -> None:
        self._copy = Copy(**fields)

    def patched(self, **fields: Any) -> None:
        self._patch = Patch(**fields)

    def stored_without_tma(self) -> None:
        self._running[-1].stores_without_tma = True

    def allocated(self, bytes: int) -> None:
        self.trace.scratch_bytes += bytes

    def launched(self, **fields: Any) -> None:
        choice = self._running[-1] if self._running else None
        split = (self._split or choice.picked.split) if choice and not self._copy else None
        launch = Launch(**fields, split=split, copy=self._copy, patch=self._patch, choice=choice)
        if not self._repeats_within:
            self.trace.launches.append(launch)
        self._copy = self._patch = None


def read_trace(lines: Iterable[str]) -> Trace:
    reader = _Reader()
    for fields in map(json.loads, lines):
        getattr(reader, fields.pop("event"))(**fields)
    return reader.trace
