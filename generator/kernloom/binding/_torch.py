"""Kernels as PyTorch operators, so that torch.compile can trace them."""

import itertools
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

from ._arrays import ABSENT, DTYPE_CODES, DTYPE_NAMES
from ._native import NativeLibrary
from ._plain import require_plain_traced
from ._signature import Signature

Values = tuple[Any, ...]
# Takes the given tensors, the scalars, the outputs and the stream.
EagerCall = Callable[[Values, Values, Values, Any], Any]

_PLACEHOLDERS = {"bool": False, "int": 0, "float": 0.0}


def register(library: NativeLibrary, calls: Mapping[Signature, EagerCall]) -> str:
    """Defines torch.ops.NAME.KERNEL, and returns NAME. A second library of one name gets NAME_2."""
    torch = sys.modules["torch"]
    shared = vars(torch.library)  # each package has its own copy of this module
    with shared.setdefault("_kernloom_lock", threading.Lock()):
        taken = shared.setdefault("_kernloom_namespaces", set())
        namespace = next(name for n in itertools.count(1) if (name := library.name + f"_{n}" * (n > 1)) not in taken)
        taken.add(namespace)
    for kernel, call in calls.items():
        _define(torch, namespace, kernel, call, home="cpu" if library.simulated else "cuda")
    return namespace


def _numpy_namespace(namespace: str) -> str:
    """Of the operators that take NumPy scalars. No library's name starts with an underscore."""
    return f"_{namespace}_numpy_scalars"


def schema_types(kernel: Signature) -> list[str]:
    tensors = [
        f"Tensor(a{n}!)" if tensor.role == "update" else "Tensor?" if tensor.optional else "Tensor"
        for n, tensor in enumerate(kernel.given)
    ]
    return tensors + ["SymInt" if scalar.kind == "int" else scalar.kind for scalar in kernel.scalars]


def new_outputs(kernel: Signature, tensors: Values, scalars: Values, home: str = "cpu") -> Values:
    torch = sys.modules["torch"]
    dtypes = [ABSENT.dtype if t is None else DTYPE_CODES[str(t.dtype).removeprefix("torch.")] for t in tensors]
    shapes = [ABSENT.shape if tensor is None else tensor.shape for tensor in tensors]
    layouts = kernel.output_layouts(dtypes, shapes, scalars)
    device = next((tensor.device for tensor in tensors if tensor is not None), home)
    return tuple(
        torch.empty(shape, dtype=getattr(torch, DTYPE_NAMES[dtype]), device=device) for dtype, shape in layouts
    )


def _define(torch: Any, namespace: str, kernel: Signature, call: EagerCall, home: str) -> None:
    """`home` is the device for the outputs of a kernel that is given no tensor."""
    count, scalar_count = len(kernel.given), len(kernel.scalars)
    arguments = schema_types(kernel)

    def empty_outputs(*values: Any) -> Values:
        return new_outputs(kernel, values[:count], values[count:], home)

    def run(*values: Any) -> Any:
        has_model = any(tensor is not None for tensor in values[:count])
        outputs = (None,) * len(kernel.outputs) if has_model else empty_outputs(*values)
        with torch.no_grad():
            return call(values[:count], values[count:], outputs, None)

    def fake(*values: Any) -> Any:
        return kernel.result(empty_outputs(*values))

    def run_with_boxes(*values: Any) -> Any:
        plain, boxes = values[:-scalar_count], values[-scalar_count:]
        scalars = [value if box is None else box.item() for value, box in zip(plain[count:], boxes, strict=True)]
        return run(*plain[:count], *kernel.converted(scalars))

    def fake_with_boxes(*values: Any) -> Any:
        return fake(*values[:-scalar_count])

    operator_for(torch, namespace, kernel, arguments, run).register_fake(fake)
    if scalar_count:
        # After the scalars comes a box for each: a tensor on the host, whose value takes the scalar's place. A CUDA
        # graph would replay the first value that it saw.
        arguments += ["Tensor?"] * scalar_count
        operator = operator_for(
            torch, _numpy_namespace(namespace), kernel, arguments, run_with_boxes, torch.Tag.cudagraph_unsafe
        )
        operator.register_fake(fake_with_boxes)


def operator_for(
    torch: Any, namespace: str, kernel: Signature, arguments: list[str], run: Callable[..., Any], *tags: Any
) -> Any:
    # Positions name the arguments, since a schema's grammar has keywords of its own.
    names = [f"arg{n}" for n in range(len(arguments))]
    results = ", ".join(["Tensor"] * len(kernel.outputs))
    parameters = ", ".join(map("{} {}".format, arguments, names))
    schema = f"({parameters}) -> {results if len(kernel.outputs) == 1 else f'({results})'}"
    mutated = [name for name, tensor in zip(names, kernel.given, strict=False) if tensor.role == "update"]
    return torch.library.custom_op(
        f"{namespace}::{kernel.op_name}", run, mutates_args=mutated, schema=schema, tags=list(tags)
    )


def is_numpy(value: Any) -> bool:
    """torch.compile shows a NumPy scalar as an array without axes."""
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, (numpy.ndarray, numpy.generic))


def _boxed(scalars: Values, kernel: Signature) -> list[Any]:
    """The scalars and then their boxes.

    torch.compile holds a NumPy scalar in a tensor, so its value is known only when the graph runs.
    """
    torch = sys.modules["torch"]
    values: list[Any] = []
    boxes: list[Any] = []
    for scalar, value in zip(kernel.scalars, scalars, strict=True):
        if not is_numpy(value):
            values.append(value)
            boxes.append(None)
            continue
        box = torch.as_tensor(value, device="cpu")
        if box.dim():
            raise TypeError(f"{kernel.name}: {scalar.name} must be a number, but is ndarray")
        if box.is_floating_point() and scalar.kind != "float":
            raise TypeError(f"{kernel.name}: {scalar.name} must be {scalar.declared}, an integer, but is a float")
        # The shapes of the outputs may depend on a size, so the trace needs a symbol for it.
        values.append(box.long().item() if scalar.declared == "size" else _PLACEHOLDERS[scalar.kind])
        boxes.append(box)
    return values + boxes


def call_traced(
    kernel: Signature,
    registered_namespace: Callable[[], str],
    given: Values,
    scalars: Values,
    outputs: Values,
    stream: Any,
) -> Any:
    torch = sys.modules["torch"]
    if stream is not None:
        raise ValueError(f"{kernel.name}: under torch.compile, a kernel runs on the current stream")
    for tensor, value in zip(kernel.tensors, given + outputs, strict=True):
        if value is not None:
            require_plain_traced(value, f"{kernel.name}: {tensor.name}")
    if torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in given):
        raise ValueError(
            f"{kernel.name}: an argument requires a gradient, which a kernel would lose; use torch.no_grad()"
        )
    namespace = registered_namespace()
    if any(is_numpy(value) for value in scalars):
        namespace, scalars = _numpy_namespace(namespace), tuple(_boxed(scalars, kernel))
    result = getattr(getattr(torch.ops, namespace), kernel.op_name)(*given, *scalars)
    results = (result,) if len(outputs) == 1 else result or ()
    return kernel.result(
        tuple(new if old is None else old.copy_(new) for old, new in zip(outputs, results, strict=True))
    )
