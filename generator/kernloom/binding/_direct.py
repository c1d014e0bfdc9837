"""The cheap way to call a kernel: the library reads PyTorch's tensors itself, through DLPack's C exchange table."""

import ctypes
import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ._arrays import DLPACK_CPU, DLPACK_CUDA, DTYPE_CODES, capsule_pointer

if TYPE_CHECKING:
    from ._runtime import Kernel

Values = tuple[Any, ...]
# From the given tensors, the scalars and the outputs to the outputs. None leaves the call, and its errors, to the
# general path.
DirectCall = Callable[[Values, Values, Values], Values | None]


def direct_call(torch: Any, kernel: "Kernel") -> DirectCall:
    table = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    if table is None or not kernel.given:
        return lambda given, scalars, outputs: None
    library = kernel.library
    producer = (ctypes.c_void_p * 4)(
        capsule_pointer(table, b"dlpack_exchange_api"),
        DLPACK_CPU if library.simulated else DLPACK_CUDA,
        ctypes.cast(ctypes.pythonapi.PyEval_SaveThread, ctypes.c_void_p),
        ctypes.cast(ctypes.pythonapi.PyEval_RestoreThread, ctypes.c_void_p),
    )
    # Every lookup that a call can be spared is made here.
    number, scalar_count, first_written = kernel.number, len(kernel.scalars), kernel.first_written
    pack = struct.Struct(f"3q{kernel.scalar_format}{len(kernel.tensors)}Q").pack
    invoke, producer_address = library.invoke_objects, ctypes.addressof(producer)
    plain_types, tracks_gradients = {torch.Tensor, torch.nn.Parameter}, torch.is_grad_enabled
    mark_written = torch._C._increment_version
    codes = {getattr(torch, name): code for name, code in DTYPE_CODES.items() if hasattr(torch, name)}
    dtypes = {code: dtype for dtype, code in codes.items()}

    def call(given: Values, scalars: Values, outputs: Values) -> Values | None:
        tensors = given + outputs
        allocates = outputs and outputs[0] is None and all(output is None for output in outputs)
        for tensor in given if allocates else tensors:
            if type(tensor) not in plain_types or (tensor.requires_grad and tracks_gradients()) or tensor.is_neg():
                return None
        try:
            if allocates:
                layouts = kernel.output_layouts([codes[t.dtype] for t in given], [t.shape for t in given], scalars)
                outputs = tuple([given[0].new_empty(shape, dtype=dtypes[dtype]) for dtype, shape in layouts])
                tensors = given + outputs
            status = invoke(pack(number, producer_address, scalar_count, *scalars, *map(id, tensors)))
        except (KeyError, RuntimeError, BufferError):
            return None
        if status:
            if status < 0:
                return None
            library.check(status)
        mark_written(tensors[first_written:])
        return outputs

    call.producer = producer  # type: ignore[attr-defined]  # keeps it alive
    return call
