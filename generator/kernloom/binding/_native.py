"""The C functions that every generated library has beside its kernels."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ._scratch import raise_any_failure

_ERRORS = {1: TypeError, 2: ValueError}


class NativeLibrary:
    def __init__(self, name: str, simulated: bool) -> None:
        self.name, self.simulated = name, simulated
        self.path = Path(__file__).with_name(f"lib{name}.so")
        self.native = ctypes.CDLL(str(self.path))
        pointer, size = ctypes.c_void_p, ctypes.c_size_t
        self.invoke = self._function("invoke_packed")
        self.invoke_objects = self._function("invoke_objects")
        self.invoke_for_xla = self._function("0invoke_for_xla")
        self._allocate = self._function("device_allocate", pointer, size)
        self._free = self._function("device_free", pointer)
        self._copy = self._function("device_copy", pointer, pointer, size, pointer)
        self._synchronize = self._function("stream_synchronize", pointer)
        self._last_error, self._last_schedule = self._function("last_error"), self._function("last_schedule")
        self._last_error.restype = self._last_schedule.restype = ctypes.c_char_p

    def _function(self, name: str, *argument_types: Any) -> Any:
        function: Any = self.native[f"{self.name}_{name}"]
        function.argtypes = argument_types or None
        return function

    def check(self, status: int) -> None:
        if status:
            raise_any_failure()
            raise _ERRORS.get(status, RuntimeError)(self._last_error().decode())

    def last_schedule(self) -> str:
        return str(self._last_schedule().decode())

    @contextmanager
    def device_memory(self, size: int) -> Iterator[int]:
        address = ctypes.c_void_p()
        self.check(self._allocate(ctypes.byref(address), size))
        try:
            yield address.value or 0
        finally:
            self._free(address)

    def copy(self, to: int, source: int, size: int, stream: int = 0) -> None:
        self.check(self._copy(to, source, size, stream))

    def synchronize(self, stream: int = 0) -> None:
        self.check(self._synchronize(stream))
