"""Kernels that count in 32 bits, where a call allows it. One element at a time, addresses are most of the work."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from kernloom.language import make
from kernloom.language.facts import Facts
from kernloom.language.kinds import Op
from kernloom.language.tree import Expr
from kernloom.plan.lanes import stride_along
from kernloom.plan.option import Compact, Option

AnOption = TypeVar("AnOption", bound=Option)
_LONGEST = 1 << 28  # which leaves room for a subscript's stride and shift


def compact(
    option: AnOption, indices: Sequence[Expr], facts: Facts, taps: Iterable[Expr] = (), moving: Sequence[Expr] = ()
) -> AnOption:
    """`taps` are reads that a thread makes at several neighbouring places along the last of `indices`."""
    extents = [*(index.extent for index in indices), *(extent for tensor in option.tensors for extent in tensor.shape)]
    unknown = [extent for extent in dict.fromkeys(extents) if facts.ranges.of(extent)[1] > _LONGEST]
    are_short = (make.apply(Op.AT_MOST, extent, _LONGEST) for extent in unknown)
    windows = frozenset(read.tensor.name for read in taps if read.args and stride_along(read.args[-1], indices[-1]))
    needs = make.conjunction([option.needs, *are_short])
    return replace(option, needs=needs, compact=Compact(facts.with_limit(unknown, _LONGEST), windows, tuple(moving)))
