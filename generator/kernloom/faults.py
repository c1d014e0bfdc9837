"""Located errors, and how they print."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Place:
    """A character of a file."""

    path: str
    source: str = field(default="", repr=False, compare=False)
    offset: int = 0

    @property
    def line(self) -> int:
        return self.source.count("\n", 0, self.offset) + 1

    @property
    def column(self) -> int:
        return self.offset - self.source.rfind("\n", 0, self.offset)

    def __str__(self) -> str:
        return f"{self.path}:{self.line}:{self.column}"

    def excerpt(self) -> list[str]:
        """The line, cut to a readable width, and a caret under this place."""
        start = max(self.offset - self.column + 1, self.offset - 120)
        line = self.source[start : self.offset + 120].partition("\n")[0]
        shown = "".join(c if c.isprintable() else " " for c in line)
        return [f"    {shown}", "    " + " " * (self.offset - start) + "^"] if line else []


@dataclass(frozen=True)
class Fault:
    at: Place
    message: str
    fix: str | None = None
    related: tuple[tuple[Place, str], ...] = ()

    def __str__(self) -> str:
        lines = [f"{self.at}: error: {self.message}", *self.at.excerpt()]
        for place, note in self.related:
            lines += [f"{place}: note: {note}", *place.excerpt()]
        return "\n".join([*lines, f"  fix: {self.fix}"] if self.fix else lines)


class KernloomError(Exception):
    """A problem that the user can mend; its text is the whole report."""


class SpecError(KernloomError):
    def __init__(self, *faults: Fault) -> None:
        self.faults = tuple(dict.fromkeys(faults))
        super().__init__("\n".join(map(str, self.faults)))


def refuse(at: Place, message: str, fix: str | None = None, *related: tuple[Place, str]) -> SpecError:
    return SpecError(Fault(at, message, fix, related))


class Faults:
    """Gathers the faults of independent checks, so that one run reports them all."""

    def __init__(self) -> None:
        self.found: list[Fault] = []

    @contextmanager
    def gathered(self) -> Iterator[None]:
        try:
            yield
        except SpecError as error:
            self.found += error.faults

    def raise_any(self) -> None:
        if self.found:
            raise SpecError(*self.found)


def suggest(name: str, known: Iterable[str]) -> str | None:
    by_lower = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name[:100].lower(), by_lower, n=1)
    return f"did you mean `{by_lower[close[0]]}`?" if close else None
