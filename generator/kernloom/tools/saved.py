"""The tensors that lie side by side in the argument `saved`."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from kernloom.language.program import SAVED_ALIGNMENT, Program
from kernloom.language.tree import Tensor
from kernloom.spec.training import SAVED
from kernloom.tools.inputs import shape_of
from kernloom.tools.numbers import Array, from_bytes, to_bytes


def _parts(program: Program, sizes: Mapping[str, int]) -> Iterator[tuple[Tensor, slice]]:
    start = 0
    for tensor in program.saved:
        length = math.prod(shape_of(tensor, sizes)) * tensor.dtype.bytes
        yield tensor, slice(start, start + length)
        start += -(-length // SAVED_ALIGNMENT) * SAVED_ALIGNMENT


def packed(program: Program, sizes: Mapping[str, int], values: Mapping[str, Array]) -> Array:
    whole = np.zeros(shape_of(program.tensors[SAVED], sizes), np.uint8)
    for tensor, part in _parts(program, sizes):
        whole[part] = to_bytes(values[tensor.name], tensor.dtype).reshape(-1)
    return whole


def unpacked(program: Program, sizes: Mapping[str, int], whole: Array) -> dict[str, Array]:
    return {
        tensor.name: from_bytes(whole[part].reshape(*shape_of(tensor, sizes), tensor.dtype.bytes), tensor.dtype)
        for tensor, part in _parts(program, sizes)
    }
