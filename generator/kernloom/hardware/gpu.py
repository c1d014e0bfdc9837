"""The GPU of this machine, through the driver alone."""

import ctypes
from dataclasses import dataclass
from functools import cache
from typing import Any

from kernloom.faults import KernloomError

_ATTRIBUTES = {
    "multiprocessors": 16,
    "clock_khz": 13,
    "memory_khz": 36,
    "bus_bits": 37,
    "l2_bytes": 38,
    "major": 75,
    "minor": 76,
}


@dataclass(frozen=True)
class Gpu:
    name: str
    multiprocessors: int
    clock_khz: int
    memory_khz: int
    bus_bits: int
    l2_bytes: int
    major: int
    minor: int

    @property
    def capability(self) -> int:
        return 10 * self.major + self.minor


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def call(function: str, *arguments: Any) -> None:
    if status := _driver()[function](*arguments):
        text = ctypes.c_char_p()
        _driver().cuGetErrorString(status, ctypes.byref(text))
        raise KernloomError(f"error: {function} failed: {(text.value or b'').decode()} (CUDA error {status})")


def created(function: str, *arguments: Any) -> ctypes.c_void_p:
    """Calls a function whose first parameter receives a handle."""
    handle = ctypes.c_void_p()
    call(function, ctypes.byref(handle), *arguments)
    return handle


@cache
def first_gpu() -> Gpu | None:
    try:
        call("cuInit", 0)
    except (OSError, KernloomError):
        return None
    name, value, attributes = ctypes.create_string_buffer(100), ctypes.c_int(), {}
    call("cuDeviceGetName", name, len(name), 0)
    for attribute, code in _ATTRIBUTES.items():
        call("cuDeviceGetAttribute", ctypes.byref(value), code, 0)
        attributes[attribute] = value.value
    return Gpu(name.value.decode(), **attributes)
