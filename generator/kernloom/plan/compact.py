"""Kernels that count in 32 bits, where a call allows it. One element at a time, addresses are most of the work."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from kernloom.language import make
from kernloom.language.facts import Facts
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, find
from kernloom.plan.lanes import stride_along
from kernloom.plan.option import Compact, Option

AnOption = TypeVar("AnOption", bound=Option)
_LONGEST = 1 << 28  # which leaves room for a subscript's stride and shift


def compact(option: AnOption, indices: Sequence[Expr], values: Sequence[Expr], facts: Facts) -> AnOption:
    """Neighbouring threads take neighbours along the last of `indices`, and work out `values`."""
    extents = [*(index.extent for index in indices), *(extent for tensor in option.tensors for extent in tensor.shape)]
    unknown = [extent for extent in dict.fromkeys(extents) if facts.ranges.of(extent)[1] > _LONGEST]
    are_short = (make.apply(Op.AT_MOST, extent, _LONGEST) for extent in unknown)
    reads = Counter(
        read.tensor.name for read in find(Form.READ, *values) if read.args and stride_along(read.args[-1], indices[-1])
    )
    windows = frozenset(name for name, count in reads.items() if count > 1)
    needs = make.conjunction([option.needs, *are_short])
    return replace(option, needs=needs, compact=Compact(facts.with_limit(unknown, _LONGEST), windows))
