"""The numbers of one sort kernel."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from kernloom.hardware.dtypes import BF16, F16, F32, TF32, DType
from kernloom.language import make
from kernloom.language.tree import Expr
from kernloom.plan.lanes import Write
from kernloom.plan.option import Option
from kernloom.plan.structs import SORT_SHAPE, Parameter, dividers

HELD = 8  # items in each thread of a bitonic network
MOST_KEPT_BYTES = 16 << 10  # of a selection's items


class Method(StrEnum):
    """Each is a struct of sort.cuh, selection.cuh or radix.cuh, and a function of host/sequences.h."""

    BITONIC = "bitonic"
    SELECTION = "selection"
    RADIX = "radix"


def item_bytes(key: Expr) -> int:
    """An item is a key's ordered bits above its index."""
    return 16 if key.dtype.bits > 32 else 8


@dataclass(kw_only=True)
class SortOption(Option):
    method: Method
    rows: tuple[Expr, ...]
    source: Expr  # the index of a key
    position: Expr  # the index of a place in the order
    key: Expr
    descending: bool
    writes: list[Write]

    @property
    def expressions(self) -> list[Expr]:
        return [*super().expressions, *self.rows, self.position]

    @property
    def own_parameters(self) -> list[Parameter]:
        return [Parameter("shape", SORT_SHAPE), *dividers(self.rows)]

    @property
    def headers(self) -> list[str]:
        return ["selection"] * (self.method is Method.SELECTION)

    @property
    def least_blocks(self) -> int:
        """That must fit a multiprocessor together."""
        return {Method.BITONIC: 1, Method.SELECTION: 2, Method.RADIX: 3}[self.method]

    @property
    def key_type(self) -> DType:
        """A narrow float is ordered as the f32 that it reads as."""
        return self.key.dtype if self.key.dtype.is_float else make.stored_type(self.key)

    @property
    def item_bytes(self) -> int:
        return item_bytes(self.key)

    @property
    def digits(self) -> int:
        """The leading bytes of a key's bits, which are all that can differ."""
        stored = make.stored_type(self.key)
        if self.key.dtype is F32 and stored is not F32:
            return 3 if stored in (F16, TF32) else BF16.bytes
        return stored.bytes

    def described(self) -> Iterator[str]:
        if self.method is Method.BITONIC:
            yield f"sorts rows of up to {self.threads * HELD:,} in registers, with shared memory between warps"
        elif self.method is Method.SELECTION:
            most = MOST_KEPT_BYTES // self.item_bytes
            yield f"reads each row once, and keeps its first {most:,} or fewer in shared memory"
            yield f"scratch: if few rows are cut into parts, {self.item_bytes} bytes for each that a part keeps"
        else:
            yield f"counts the digits, and then moves the keys by each of {self.digits} that differs, a launch each"
            yield f"scratch: {self.item_bytes * min(2, self.digits - 1)} bytes for each key, and the tiles' counts"
