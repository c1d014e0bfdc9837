"""The cheap way to call a kernel: the library reads PyTorch's tensors itself, through DLPack's C exchange table."""

import ctypes
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from ._arrays import ABSENT, DLPACK_CPU, DLPACK_CUDA, DLPACK_TYPES, DTYPE_CODES, capsule_pointer
from ._native import NativeLibrary
from ._plain import lacks_memory
from ._scratch import FOR_TENSORS
from ._signature import Signature

Values = tuple[Any, ...]
_DECLINED = -1  # a status that leaves the call, and its errors, to the general path
_FAST_CALL = 0x80  # Python's METH_FASTCALL
_REMEMBERED_SHAPES = 256


class _ScalarRange(ctypes.Structure):
    _fields_ = (("is_float", ctypes.c_int64), ("lowest", ctypes.c_int64), ("highest", ctypes.c_uint64))


class _Binding(ctypes.Structure):
    """As in host/python.cpp."""

    _fields_ = (
        ("kernel", ctypes.c_int64),
        ("first_written", ctypes.c_int64),
        ("scalars", ctypes.POINTER(_ScalarRange)),
        ("exchange", ctypes.c_void_p),
        ("device_type", ctypes.c_int64),
        ("has_streams", ctypes.c_int64),
        ("types", ctypes.c_char_p),
        ("allocator", ctypes.c_void_p),
        ("constants", ctypes.py_object * 3),
        ("classes", ctypes.py_object * 6),
        ("functions", ctypes.py_object * 4),
    )


class _Method(ctypes.Structure):
    """Python's PyMethodDef."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _built_in(function: Any, binding: _Binding) -> Any:
    """The C function as one of Python's own, so that its calls skip the conversions of ctypes."""
    method = _Method(b"invoke", ctypes.cast(function, ctypes.c_void_p), _FAST_CALL)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(method))  # for ever: Python still reads it as it frees the function
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return make(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(method), ctypes.addressof(binding), None)


class Direct:
    """`invoke` takes the given tensors, the scalars and the outputs, and gives a status: negative if it declines."""

    def __init__(self, torch: Any, library: NativeLibrary, kernel: Signature) -> None:
        self._kernel, self._plain_types = kernel, (torch.Tensor, torch.nn.Parameter)
        self._codes = {getattr(torch, name): code for name, code in DTYPE_CODES.items() if hasattr(torch, name)}
        self._dtypes = {code: dtype for dtype, code in self._codes.items()}
        self._layouts = lru_cache(_REMEMBERED_SHAPES)(self._output_layouts)
        self._model = next((position for position, tensor in enumerate(kernel.given) if not tensor.optional), None)
        self.invoke: Callable[[Values, Values, Values], int] = lambda given, scalars, outputs: _DECLINED
        if (table := getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)) is None:
            self._model = None
            return
        ranges = [_ScalarRange(scalar.kind == "float", scalar.lowest, scalar.highest) for scalar in kernel.scalars]
        self._binding = _Binding(
            kernel.number,
            kernel.first_written,
            (_ScalarRange * len(ranges))(*ranges),
            capsule_pointer(table, b"dlpack_exchange_api"),
            DLPACK_CPU if library.simulated else DLPACK_CUDA,
            not library.simulated,
            DLPACK_TYPES,
            ctypes.addressof(FOR_TENSORS),
            (None, False, "requires_grad"),
            (float, int, bool, Exception, *self._plain_types),
            (torch.is_grad_enabled, torch.Tensor.is_neg, lacks_memory, torch._C._increment_version),
        )
        self.invoke = _built_in(library.invoke_objects, self._binding)

    def complete_and_invoke(self, given: Values, scalars: Values, outputs: Values) -> tuple[int, Values]:
        """Converts the scalars, and makes the outputs if none is given. Gives the status and the outputs."""
        if self._model is None or type(model := given[self._model]) not in self._plain_types:
            return _DECLINED, outputs
        if scalars:
            scalars = self._kernel.converted(scalars)
        if all(output is None for output in outputs):
            try:
                layouts = self._layouts(
                    scalars, *[None if each is None else (each.dtype, each.shape) for each in given]
                )
                outputs = tuple([model.new_empty(shape, dtype=dtype) for shape, dtype in layouts])
            except (AttributeError, KeyError, RuntimeError, TypeError):  # from what is no plain tensor
                return _DECLINED, outputs
        return self.invoke(given, scalars, outputs), outputs

    def _output_layouts(self, scalars: Values, *inputs: Any) -> list[tuple[list[int], Any]]:
        """Each input is a dtype and a shape, or None."""
        codes = [self._codes[each[0]] if each else ABSENT.dtype for each in inputs]
        shapes = [each[1] if each else ABSENT.shape for each in inputs]
        return [(shape, self._dtypes[code]) for code, shape in self._kernel.output_layouts(codes, shapes, scalars)]
