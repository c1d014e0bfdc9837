"""What a main loop asks of a feed, and what a feed says of itself."""

from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar, Self

from kernloom.language import make
from kernloom.language.tree import Expr
from kernloom.plan.part import Part


class Issuer(Enum):
    """The threads that run a feed's `fill`. The main loop provides them, and tells its readers when they are done."""

    THREAD = "one thread, whose copies count their bytes on the stage's barrier"
    WARP = "a spare warp, which then arrives at the stage's barrier"
    WARPS = "all spare warps together, whose cp.async copies arrive at the stage's barrier as they land"
    BLOCK = "the multiplying threads themselves, whose cp.async copies are waited for in groups"


class Source(Enum):
    """Where the main loop takes what a feed brings."""

    SHARED = "shared memory"
    REGISTERS = "registers"


@dataclass(frozen=True, kw_only=True)
class Request:
    name: str
    issuers: tuple[Issuer, ...]  # that the main loop has
    sources: tuple[Source, ...] = (Source.SHARED,)  # that it can take this operand from


@dataclass(frozen=True)
class Feed(Part):
    template = "feeds/feed"
    engine: ClassVar[str]  # for people to read
    issuer: ClassVar[Issuer]
    source: ClassVar[Source] = Source.SHARED
    arrivals: ClassVar[int] = 0  # that it makes itself at the stage's barrier, beside its issuer's

    @classmethod
    def plan(cls, request: Any) -> Self | None:
        """None leaves the request to the next row of the table."""
        raise NotImplementedError

    @property
    def helpers(self) -> list["Feed"]:
        """Feeds that fill a part of its room in the stage, from other threads."""
        return []

    @property
    def needs(self) -> Expr:
        """Of the sizes. A call that does not meet them takes another kernel."""
        return make.TRUE

    @property
    def stage_bytes(self) -> int:
        raise NotImplementedError
