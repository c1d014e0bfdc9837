"""Operand tiles in shared memory, and the wgmma descriptors that name them."""

from dataclasses import dataclass

from kernloom.hardware.dtypes import DType

_MODES = {16: 0, 128: 1, 64: 2, 32: 3}


@dataclass(frozen=True)
class Descriptor:
    """The fields of the 64-bit descriptor, in bytes. A width of 16 is no swizzle."""

    start: int
    leading_offset: int
    stride_offset: int
    width: int
    base_offset: int = 0  # zero, because every tile starts on its swizzle pattern

    @property
    def bits(self) -> int:
        return (
            (self.start & 0x3FFFF) >> 4
            | self.leading_offset >> 4 << 16
            | self.stride_offset >> 4 << 32
            | self.base_offset << 49
            | _MODES[self.width] << 62
        )

    @property
    def layout(self) -> str:
        return "no swizzle" if self.width == 16 else f"{self.width}B swizzle"


@dataclass(frozen=True)
class OperandTile:
    """`rows` of M or N by `depth` of K, as a run of panels that are `width` bytes wide along the major axis."""

    dtype: DType
    rows: int
    depth: int
    k_major: bool
    width: int

    @property
    def bytes(self) -> int:
        return self.rows * self.depth * self.dtype.bytes

    @property
    def panel_columns(self) -> int:
        return self.width // self.dtype.bytes

    @property
    def panel_rows(self) -> int:
        return self.rows if self.k_major else self.depth

    @property
    def panel_bytes(self) -> int:
        return self.panel_rows * self.width

    def offset(self, row: int, k: int) -> int:
        """Where an element lies, before the swizzle."""
        line, column = (row, k) if self.k_major else (k, row)
        panel, within = divmod(column, self.panel_columns)
        return panel * self.panel_bytes + line * self.width + within * self.dtype.bytes

    def descriptor(self, start: int = 0) -> Descriptor:
        if self.width == 16:
            leading, stride = (self.panel_bytes, 128) if self.k_major else (128, self.panel_bytes)
        else:
            leading, stride = 16 if self.k_major else self.panel_bytes, 8 * self.width
        return Descriptor(start, leading, stride, self.width)
