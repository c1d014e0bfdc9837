"""What a kernel takes and gives, and how the layouts of its outputs follow from its inputs."""

import math
import numbers
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ._arrays import ABSENT, View
from ._sizes import maximum

_INTEGERS = (int, numbers.Integral)
Layout = tuple[int, list[int]]
Shapes = Callable[..., list[list[int]]]  # of the outputs, from those of the inputs and the scalars


@dataclass(frozen=True)
class Tensor:
    name: str
    role: str
    rank: int
    variant: str | None  # that names its type
    types: list[tuple[int, bool]]  # each dtype that it may have, and whether that packs two elements in a byte
    leading: bool  # its first axis is `...`
    optional: bool
    stacks: bool  # calls that differ only in such tensors are one call, with those stacked along their first axis


@dataclass(frozen=True)
class Scalar:
    name: str
    declared: str
    kind: str  # bool, int or float
    lowest: int = 0
    highest: int = 0

    def converted(self, value: Any, kernel: str) -> int | float:
        if self.kind == "float":
            if type(value) is float:
                return value
            if not isinstance(value, (float, int, numbers.Real)):
                raise TypeError(f"{kernel}: {self.name} must be a number, but is {type(value).__name__}")
            if isinstance(value, int) and value.bit_length() > 1023:
                raise ValueError(f"{kernel}: {self.name} is too large for {self.declared}")
            return float(value)
        if not isinstance(value, _INTEGERS) and type(value).__name__ not in ("bool", "bool_"):
            raise TypeError(f"{kernel}: {self.name} must be {self.declared}, an integer, but is {type(value).__name__}")
        if not self.lowest <= (whole := int(value)) <= self.highest:
            raise ValueError(
                f"{kernel}: {self.name} must be {self.declared}, from {self.lowest} to {self.highest}, but is {whole}"
            )
        return whole


class Signature:
    def __init__(self, number: int, name: str, tensors: list[Tensor], scalars: list[Scalar], shapes: Shapes) -> None:
        self.number, self.name, self.tensors, self.scalars, self.shapes = number, name, tensors, scalars, shapes
        # torch.ops has its own uses for these names.
        self.op_name = f"{name}_op" if name == "name" or name.startswith("_") else name
        self.given = [tensor for tensor in tensors if tensor.role != "output"]
        self.outputs = tensors[len(self.given) :]
        self.first_written = sum(tensor.role == "input" for tensor in tensors)
        self.scalar_format = "".join("d" if s.kind == "float" else "Q" if s.declared == "u64" else "q" for s in scalars)
        self.training: tuple[Signature, Signature] | None = None  # its forward and backward kernels
        self.is_derived = False  # it is one of those

    def converted(self, scalars: Sequence[Any]) -> tuple[int | float, ...]:
        return tuple([own.converted(value, self.name) for own, value in zip(self.scalars, scalars, strict=True)])

    def packed(
        self,
        views: Sequence[View],
        scalars: Sequence[Any],
        stream: int = 0,
        schedule: int = -1,
        only_check: bool = False,
        report: int = 0,
        allocator: int = 0,
    ) -> bytes:
        """The words that `invoke_packed` of host/python.h takes."""
        head = (self.number, schedule, only_check, report, allocator, stream, len(scalars))
        words = [
            word for view in views for word in (view.address, view.dtype, len(view.shape), *view.shape, *view.strides)
        ]
        return struct.pack(f"{len(head)}q{self.scalar_format}{len(words)}q", *head, *scalars, *words)

    @staticmethod
    def result(outputs: tuple[Any, ...]) -> Any:
        return outputs[0] if len(outputs) == 1 else outputs or None

    def output_layouts(
        self, dtypes: Sequence[int], shapes: Sequence[Sequence[int]], scalars: Sequence[Any]
    ) -> list[Layout]:
        """The dtypes and shapes of the outputs. What is wrong with the inputs is left for the library to say."""
        variants: dict[str | None, int] = {}
        whole: list[Sequence[int]] = []
        leading: Sequence[int] = ()
        for tensor, dtype, shape in zip(self.given, dtypes, shapes, strict=True):
            choice = next((n for n, (code, _) in enumerate(tensor.types) if code == dtype), 0) if tensor.variant else 0
            if dtype != ABSENT.dtype:
                variants.setdefault(tensor.variant, choice)
            if tensor.optional:  # it gives no size
                whole.append(())
                continue
            if tensor.leading and (count := len(shape) - tensor.rank + 1) >= 0:
                leading, shape = shape[:count], [math.prod(shape[:count]), *shape[count:]]
            if len(shape) != tensor.rank:
                return [(output.types[0][0], [0] * output.rank) for output in self.outputs]
            whole.append([*shape[:-1], 2 * shape[-1]] if tensor.types[choice][1] else shape)
        layouts = []
        for tensor, shape in zip(self.outputs, self.shapes(whole, scalars), strict=True):
            dtype, packed = tensor.types[variants.get(tensor.variant, 0)]
            extents = [*shape[:-1], shape[-1] // 2] if packed else shape
            if tensor.leading:
                extents = [*leading, *extents[1:]]
            layouts.append((dtype, [n if type(n) is int and n >= 0 else maximum(n, 0) for n in extents]))
        return layouts
