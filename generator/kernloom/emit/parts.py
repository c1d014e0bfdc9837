"""How a main loop's template reaches the macros of its feeds and sinks."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from jinja2 import Environment

from kernloom.emit.printer import Printer
from kernloom.plan.part import Part


@dataclass(frozen=True, kw_only=True)
class Site:
    """What a kernel tells a part about the place where its macro lands. Each string is C++."""

    printer: Printer
    bind: Mapping[str, str] = field(default_factory=dict)  # spells the variables that expressions may hold

    def but(self, **changes: Any) -> "Site":
        return replace(self, **changes)


@dataclass(frozen=True, kw_only=True)
class FeedSite(Site):
    stage: str = ""  # its address in shared memory
    line: str = "0"  # the first row or column of the result that it serves
    line_end: str = "0"  # no line from here on is needed
    k: str = "0"  # the first of the terms
    k_end: str = ""  # with limits, and in a spare warp's `begin`: no term from here on belongs to the block's sum
    matrix: str = ""  # an Outer, if the kernel has the result of the feed's `matrix` at hand
    barrier: str = ""  # the stage's own
    policy: str = ""  # for L2
    rank: str = ""  # among the blocks that share the tile
    sharers: str = ""  # a mask of those blocks
    # For feeds of rows:
    scope: str = ""  # statements that name the indices which all rows share
    row_scope: str = ""  # statements that name those of row `r`
    valid: str = "true"  # whether row `r` exists
    note: str = ""  # the address of 16 bytes of shared memory that are the feed's own


@dataclass(frozen=True, kw_only=True)
class SinkSite(Site):
    row: str = ""  # the first of a warp's 16
    row_end: str = ""  # rows from here on belong to another tile, or to no one
    column: str = "0"  # the warp's first
    column_end: str = ""  # if columns from some place inside the tensor on belong to another tile
    cut: bool = False  # whether `row_end` often lies inside the tensor
    valid: str = "true"  # whether the element in scope exists


class Macros:
    """A part's macros, each with the part as its first argument."""

    def __init__(self, environment: Environment, part: Part) -> None:
        files = [vars(kind)["template"] for kind in type(part).__mro__ if "template" in vars(kind)]
        self._modules = [environment.get_template(f"{name}.j2").module for name in files]
        self._part = part

    def __getattr__(self, name: str) -> Any:
        for module in self._modules:
            if macro := getattr(module, name, None):
                return lambda *arguments: macro(self._part, *arguments)
        raise AttributeError(f"{type(self._part).__name__} has no macro `{name}`")
