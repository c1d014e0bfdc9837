"""Times kernels on the GPU with the driver alone: CUDA graphs, over inputs that do not fit in L2."""

import ctypes
import math
import statistics
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from kernloom.binding._arrays import ABSENT, View, dense_strides
from kernloom.binding._runtime import Kernel, Library
from kernloom.hardware.dtypes import CARRIERS
from kernloom.hardware.gpu import call, created, first_gpu
from kernloom.spec.model import Role
from kernloom.tools.draws import TYPICAL
from kernloom.tools.inputs import draw, integer_uses, shape_of
from kernloom.tools.numbers import to_bytes
from kernloom.tools.workloads import Run

_DRAWN_ELEMENTS = 1 << 20  # a larger tensor repeats them
_MOST_SETS = 64
_REST_SECONDS = 0.02


@dataclass(frozen=True)
class Graph:
    handle: ctypes.c_void_p
    calls: int
    schedule: str


class Stopwatch(ExitStack):
    """Holds one workload's arguments on the device."""

    def __init__(self, run: Run, library: Library) -> None:
        super().__init__()
        gpu = first_gpu()
        assert gpu is not None
        call("cuCtxSetCurrent", created("cuDevicePrimaryCtxRetain", 0))
        self.run, self.stream = run, created("cuStreamCreate", 1)
        self.callback(call, "cuStreamDestroy_v2", self.stream)
        self.events = [created("cuEventCreate", 0) for _ in range(2)]
        for event in self.events:
            self.callback(call, "cuEventDestroy_v2", event)
        tensors = list(run.variant.program.tensors.values())
        read = sum(math.prod(shape_of(t, run.sizes)) * t.dtype.bytes for t in tensors if t.role is not Role.OUTPUT)
        written = sum(math.prod(shape_of(t, run.sizes)) * t.dtype.bytes for t in tensors if t.role is Role.OUTPUT)
        count = min(_MOST_SETS, math.ceil(3 * gpu.l2_bytes / max(read, written // 8, 1)))
        uses, rng = integer_uses(run.variant.program), np.random.default_rng(0)
        self.sets: list[list[View]] = [[ABSENT] * len(run.plan.signature.tensors) for _ in range(count)]
        positions = {parameter.name: n for n, parameter in enumerate(run.plan.signature.tensors)}
        for tensor in tensors:
            shape, dtype = shape_of(tensor, run.sizes), tensor.dtype
            drawn = shape if tensor.name in uses or math.prod(shape) <= _DRAWN_ELEMENTS else (_DRAWN_ELEMENTS + 2,)
            data = np.ascontiguousarray(
                to_bytes(draw(dtype, drawn, uses.get(tensor.name), run.sizes, rng, TYPICAL), dtype)
            )
            stored = (*shape[:-1], shape[-1] // 2) if dtype.is_packed else shape
            size = math.prod(stored) * dtype.bytes
            for views in self.sets:
                address, filled = self.enter_context(library.device_memory(size)), min(size, data.nbytes)
                library.copy(address, data.ctypes.data, filled)
                while filled < size:
                    library.copy(address + filled, address, min(filled, size - filled))
                    filled *= 2
                code = CARRIERS.index(dtype.carrier)
                views[positions[tensor.name]] = View(None, "", address, code, stored, dense_strides(stored), 0)

    def capture(self, kernel: Kernel) -> Graph:
        """A millisecond or more of calls."""
        probe = self._capture(kernel, len(self.sets))
        self._replay(probe)
        return self._capture(kernel, len(self.sets) * math.ceil(1000 / max(self._replay(probe), 1) / len(self.sets)))

    def _capture(self, kernel: Kernel, calls: int) -> Graph:
        scalars = kernel.converted([self.run.scalars[scalar.name] for scalar in kernel.scalars])
        graph = ctypes.c_void_p()
        call("cuStreamBeginCapture_v2", self.stream, 0)
        try:
            for number in range(calls):
                kernel.invoke(self.sets[number % len(self.sets)], scalars, self.stream.value or 0)
        finally:
            call("cuStreamEndCapture", self.stream, ctypes.byref(graph))
        runnable = created("cuGraphInstantiateWithFlags", graph, ctypes.c_ulonglong(0))
        call("cuGraphDestroy", graph)
        self.callback(call, "cuGraphExecDestroy", runnable)
        return Graph(runnable, calls, kernel.library.last_schedule())

    def _replay(self, graph: Graph) -> float:
        """Microseconds for each call. An untimed replay goes first, so that the host is ahead."""
        milliseconds = ctypes.c_float()
        for event in self.events:
            call("cuGraphLaunch", graph.handle, self.stream)
            call("cuEventRecord", event, self.stream)
        call("cuEventSynchronize", self.events[1])
        call("cuEventElapsedTime", ctypes.byref(milliseconds), *self.events)
        return 1000 * milliseconds.value / graph.calls

    def microseconds(self, graphs: Sequence[Graph], rounds: int) -> list[float]:
        """The median for each graph. They take turns, after a rest, because the card throttles."""
        times: list[list[float]] = [[] for _ in graphs]
        for number in range(rounds):
            for position in list(range(len(graphs)))[:: -1 if number % 2 else 1]:
                time.sleep(_REST_SECONDS)
                times[position].append(self._replay(graphs[position]))
        return [statistics.median(each) for each in times]
