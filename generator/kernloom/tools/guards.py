"""Calls a kernel on tensors that lie between guards, so that a stray write shows."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from kernloom.binding._arrays import ABSENT, View, dense_strides
from kernloom.binding._runtime import Kernel
from kernloom.hardware.dtypes import CARRIERS, DType
from kernloom.tools.numbers import Array

_GUARD_BYTES = 1024


class Guarded:
    """A tensor inside a larger buffer that is otherwise poison."""

    def __init__(self, dtype: DType, shape: tuple[int, ...], layout: str, rng: np.random.Generator) -> None:
        self.dtype, size = dtype, dtype.bytes
        self.shape = (*shape[:-1], shape[-1] // 2) if dtype.is_packed else shape
        order, room, step, skipped = list(range(len(shape))), list(self.shape), 1, 0
        if layout == "padded" and shape:
            room[-1] = (room[-1] * size // 16 + 2) * 16 // size
        elif layout == "strided":
            room, skipped = [extent + int(rng.integers(0, 3)) for extent in room], 1
            step = int(rng.choice([1, 1, 2]))
            order = order if rng.random() < 0.6 else list(map(int, rng.permutation(order)))
        stored = dense_strides([room[axis] for axis in order])
        self.strides = [stored[order.index(axis)] * step for axis in range(len(shape))]
        self.offset = _GUARD_BYTES + skipped * size
        self.buffer = np.full(
            self.offset + math.prod(room) * step * size + _GUARD_BYTES, 0xFF if dtype.is_float else 0xA5, np.uint8
        )

    def elements(self, buffer: Array) -> Array:
        size = self.dtype.bytes
        return np.lib.stride_tricks.as_strided(
            buffer[self.offset :], (*self.shape, size), (*(stride * size for stride in self.strides), 1)
        )

    def fill(self, buffer: Array, elements: Array) -> None:
        whole = np.dtype((np.void, self.dtype.bytes))  # copying byte by byte is slow
        self.elements(buffer).view(whole)[...] = elements.view(whole)


def run_guarded(
    kernel: Kernel, tensors: Mapping[str, Guarded], scalars: Sequence[Any], schedule: int
) -> dict[str, Array]:
    """Gives each buffer as the call left it."""
    library, addresses, after = kernel.library, {}, {}
    with ExitStack() as memory:
        views = {}
        for name, tensor in tensors.items():
            addresses[name] = memory.enter_context(library.device_memory(tensor.buffer.nbytes))
            library.copy(addresses[name], tensor.buffer.ctypes.data, tensor.buffer.nbytes)
            dtype = CARRIERS.index(tensor.dtype.carrier)
            views[name] = View(None, "", addresses[name] + tensor.offset, dtype, tensor.shape, tensor.strides, 0)
        kernel.invoke([views.get(tensor.name, ABSENT) for tensor in kernel.tensors], scalars, schedule=schedule)
        for name, tensor in tensors.items():
            after[name] = np.empty_like(tensor.buffer)
            library.copy(after[name].ctypes.data, addresses[name], tensor.buffer.nbytes)
    return after
