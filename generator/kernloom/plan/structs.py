"""What host and device agree on about a kernel: its parameters, its shared memory and its constants."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kernloom.hardware.dtypes import DType
from kernloom.hardware.mma import Mma
from kernloom.language.kinds import Form
from kernloom.language.tree import Expr, Tensor


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


@dataclass(frozen=True)
class CType:
    """A type of the headers in native/. The generated static_asserts hold its size to the one given here."""

    name: str
    bytes: int
    alignment: int
    in_place: bool = False  # a kernel reads it where the launch left it, and never copies it

    @staticmethod
    def of(dtype: DType) -> "CType":
        return CType(dtype.name, dtype.bytes, dtype.bytes)


BYTE = CType("u8", 1, 1)
FLAG = CType("bool", 1, 1)
WORD = CType("u32", 4, 4)
INT = CType("i32", 4, 4)
LONG = CType("i64", 8, 8)
BARRIER = CType("Mbarrier", 8, 8)
L2_POLICY = CType("u64", 8, 8)
COUNTER = CType("u32*", 8, 8)
DIVIDER = CType("Divider", 24, 8)
SIZE_DIVIDER = CType("SizeDivider", 40, 8)
TEAMS = CType("Teams", 48, 8)
SCAN_TEAMS = CType("ScanTeams", 48, 8)
SORT_SHAPE = CType("SortShape", 72, 8)
RANGE_TEAMS = CType("RangeTeams", 32, 8)
WALK = CType("Walk", 284, 4, in_place=True)
BOXES = CType("Boxes", 380, 4, in_place=True)
STEPS = CType("Steps", 40, 8)
TILE_ORDER = CType("TileOrder", 68, 4)
QUERY_TILES = CType("QueryTiles", 16, 4)
SHARED_ROWS = CType("SharedRows", 64, 8)
PATCHES = CType("Patches", 1016, 8, in_place=True)
PASS_SHAPE = CType("PassShape", 64, 4, in_place=True)
UNFOLDING = CType("Unfolding", 264, 8, in_place=True)
WINDOW = CType("Window", 72, 8, in_place=True)
TENSOR_MAP = CType("CUtensorMap", 128, 128, in_place=True)


@dataclass(frozen=True)
class Parameter:
    """A field of `struct Params`."""

    name: str
    type: CType
    note: str = ""
    source: Tensor | Expr | None = None  # the spec's tensor, size, scalar or index that it is named after


def tensor_parameter(tensor: Tensor) -> Parameter:
    return Parameter(tensor.name, CType(f"Layout<{tensor.rank}>", 8 + 16 * max(tensor.rank, 1), 8), source=tensor)


def value_parameter(value: Expr) -> Parameter:
    return Parameter(value.name, CType.of(value.dtype), source=value)


def dividers(indices: Sequence[Expr]) -> list[Parameter]:
    """That split a flat index into these. The first needs none, and nor does one of a fixed extent."""
    return [Parameter(i.name, DIVIDER, source=i) for i in indices[1:] if i.extent.op is not Form.CONST]


def struct_bytes(types: Sequence[CType]) -> int:
    end = 0
    for each in types:
        end = round_up(end, each.alignment) + each.bytes
    return round_up(end, max((each.alignment for each in types), default=1))


@dataclass(frozen=True)
class Region:
    """A field of `struct Shared`."""

    name: str
    element: CType
    extents: tuple[int, ...]
    alignment: int = 16
    offset: int = 0
    padding: int = 0  # that stands before it

    @property
    def bytes(self) -> int:
        return self.element.bytes * math.prod(self.extents)


@dataclass
class SharedMemory:
    regions: dict[str, Region] = field(default_factory=dict)

    def add(self, name: str, element: CType, *extents: int, alignment: int = 16) -> None:
        """An array of no elements is left out."""
        if all(extents):
            offset = round_up(self._end, alignment)
            self.regions[name] = Region(name, element, extents, alignment, offset, offset - self._end)

    def extend(self, regions: Sequence[Region]) -> None:
        for region in regions:
            self.add(region.name, region.element, *region.extents, alignment=region.alignment)

    def at(self, name: str) -> int:
        return self.regions[name].offset

    @property
    def bytes(self) -> int:
        return round_up(self._end, max((region.element.alignment for region in self.regions.values()), default=1))

    @property
    def _end(self) -> int:
        return max((region.offset + region.bytes for region in self.regions.values()), default=0)


def room_for(regions: Sequence[Region]) -> int:
    """Bytes that hold them wherever they start."""
    return sum(region.bytes + region.alignment for region in regions)


class Bits(int):
    """A constant of 64 bits that reads best in hexadecimal."""


# The constants of a kernel's `Config`. An instruction or a dtype becomes a type, a tuple a function of an axis, and a
# mapping a nested struct.
Settings = Mapping[str, "int | bool | tuple[int, ...] | Mma | DType | Settings"]
