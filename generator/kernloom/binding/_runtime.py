"""Calls a generated library through ctypes. The checks of shapes and types live in the library itself."""

import ctypes
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, TypeAlias

from . import _autograd, _direct, _jax, _sizes, _torch
from ._arrays import ABSENT, UNWANTED, View, allocate_like, current_stream, dense_strides, stream_handle, view_of
from ._native import NativeLibrary
from ._scratch import Allocator, allocator_beside
from ._signature import Scalar as Scalar
from ._signature import Shapes, Signature
from ._signature import Tensor as Tensor

# A kernel may be named `float` or `min`, so generated code reaches such names through this module.
Array: TypeAlias = Any
Stream: TypeAlias = Any
Bool: TypeAlias = bool
Int: TypeAlias = int
Float: TypeAlias = float
Tuple = tuple  # type: ignore[type-arg]
minimum, maximum, floor_divide, modulo = _sizes.minimum, _sizes.maximum, _sizes.floor_divide, _sizes.modulo


class Library(NativeLibrary):
    def __init__(self, name: str, simulated: bool) -> None:
        super().__init__(name, simulated)
        self.kernels: dict[str, Kernel] = {}
        self._trained: list[str] = []
        self._namespace: str | None = None

        def torch_namespace() -> str:
            if self._namespace is None:
                namespace = _torch.register(self, {kernel: kernel.call for kernel in self.kernels.values()})
                for kernel in self.kernels.values():
                    if kernel.training:
                        forward, backward = kernel.training
                        _autograd.register(namespace, kernel, forward, backward, self.kernels[backward.name].call)
                self._namespace = namespace
            return self._namespace

        # torch.compile runs a function with this mark instead of tracing it.
        torch_namespace._dynamo_marked_constant = True  # type: ignore[attr-defined]
        self.torch_namespace = torch_namespace

    def add(
        self,
        number: int,
        name: str,
        tensors: list[Tensor],
        scalars: list[Scalar],
        shapes: Shapes,
        is_trained: bool = False,
    ) -> "Kernel":
        self.kernels[name] = Kernel(self, number, name, tensors, scalars, shapes)
        if is_trained:
            self._trained.append(name)
        return self.kernels[name]

    def finish(self) -> None:
        """After the last kernel is added."""
        for name in self._trained:
            forward, backward = self.kernels[f"{name}_forward"], self.kernels[f"{name}_backward"]
            self.kernels[name].training = (forward, backward)
            forward.is_derived = backward.is_derived = True
        if "torch" in sys.modules:
            self.torch_namespace()


class Kernel(Signature):
    def __init__(
        self, library: Library, number: int, name: str, tensors: list[Tensor], scalars: list[Scalar], shapes: Shapes
    ) -> None:
        super().__init__(number, name, tensors, scalars, shapes)
        self.library = library
        self.direct: _direct.Direct | None = None

    def call(self, given: tuple[Any, ...], scalars: tuple[Any, ...], outputs: tuple[Any, ...], stream: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None:
            if self.training and _autograd.is_needed(given):
                namespace = self.library.torch_namespace
                return _autograd.call(self, *self.training, namespace, given, scalars, outputs, stream)
            if torch.compiler.is_compiling():
                return _torch.call_traced(self, self.library.torch_namespace, given, scalars, outputs, stream)
            if stream is None:
                direct = self.direct  # held for the call, since another thread's first call may replace it
                if direct is None:
                    direct = self.direct = _direct.Direct(torch, self.library, self)
                status, done = direct.invoke(given, scalars, outputs), outputs
                if status < 0:
                    status, done = direct.complete_and_invoke(given, scalars, outputs)
                if status == 0:
                    return done[0] if len(done) == 1 else done or None  # as `result` does, without the call
                if status > 0:
                    self.library.check(status)
        if "jax" in sys.modules and _jax.takes(self.library, given, scalars, outputs, stream):
            return _jax.call(self.library, self, given, scalars, outputs, stream)
        return self._call(given, self.converted(scalars), outputs, stream)

    def invoke(
        self,
        views: Sequence[View],
        scalars: Sequence[Any],
        stream: int = 0,
        schedule: int = -1,
        only_check: bool = False,
        report: int = 0,
        allocator: Allocator | None = None,
    ) -> None:
        """`schedule` is the number of one that must be taken if the arguments meet its needs.

        `report` is the address of a `Report` of host/call.h, for the library to fill in.
        """
        lender = ctypes.addressof(allocator) if allocator else 0
        frame = self.packed(views, scalars, stream, schedule, only_check, report, lender)
        self.library.check(self.library.invoke(frame))

    def _call(self, given: tuple[Any, ...], scalars: tuple[Any, ...], outputs: tuple[Any, ...], stream: Any) -> Any:
        handle = current_stream(given + outputs) if stream is None else stream_handle(stream, self.name)
        found = {
            tensor.name: self._view(tensor, array, handle)
            for tensor, array in zip(self.tensors, given + outputs, strict=True)
            if array is not UNWANTED and (array is not None or not (tensor.role == "output" or tensor.optional))
        }
        inputs = [found.get(tensor.name, ABSENT) for tensor in self.given]
        model = min(found.values(), key=lambda view: view.device is None, default=None)
        layouts = self.output_layouts([view.dtype for view in inputs], [view.shape for view in inputs], scalars)
        for tensor, array, (dtype, shape) in zip(self.outputs, outputs, layouts, strict=True):
            if array is None:
                subject = f"{self.name}: {tensor.name}"
                found[tensor.name] = view_of(allocate_like(model, dtype, shape, handle, subject), handle, subject)
        views = [found.get(tensor.name, ABSENT) for tensor in self.tensors]
        allocator = allocator_beside(model, handle) if model and self._lends_scratch(model) else None
        if not self.library.simulated and any(view.library == "numpy" for view in views):
            self._invoke_with_copies(views, scalars, handle, allocator)
        else:
            self.invoke(views, scalars, handle, allocator=allocator)
        if any(view.library == "dlpack" for view in views):  # its owner knows nothing of this stream
            self.library.synchronize(handle)
        for view in views[self.first_written :]:
            if view.library == "torch":
                sys.modules["torch"].autograd.graph.increment_version(view.array)
        return self.result(tuple(view.array for view in views[len(self.given) :]))

    def _lends_scratch(self, model: View) -> bool:
        return model.library in ("torch", "cupy") and (self.library.simulated or model.device is not None)

    def _view(self, tensor: Tensor, array: Any, stream: int) -> View:
        subject = f"{self.name}: {tensor.name}"
        view = view_of(array, stream, subject)
        if tensor.role != "input" and not view.writable:
            raise ValueError(f"{subject} is written, but this array is read-only")
        if self.library.simulated and view.device is not None:
            raise ValueError(
                f"{subject} is on a GPU, but this library was built for the simulator, which takes host memory"
            )
        return view

    def _invoke_with_copies(
        self, views: list[View], scalars: tuple[Any, ...], stream: int, allocator: Allocator | None
    ) -> None:
        self.invoke(views, scalars, stream, only_check=True)
        with ExitStack() as memory:
            staged, dense = list(views), {}
            for position, view in enumerate(views):
                if view.library == "numpy":
                    host = dense[position] = sys.modules["numpy"].require(view.array, requirements="C")
                    address = memory.enter_context(self.library.device_memory(host.nbytes))
                    staged[position] = replace(view, address=address, strides=dense_strides(view.shape))
                    if position < len(self.given):
                        self.library.copy(address, host.ctypes.data, host.nbytes, stream)
            self.invoke(staged, scalars, stream, allocator=allocator)
            self.library.synchronize(stream)
            for position, host in dense.items():
                if position >= self.first_written:
                    self.library.copy(host.ctypes.data, staged[position].address, host.nbytes, stream)
                    views[position].array[...] = host
