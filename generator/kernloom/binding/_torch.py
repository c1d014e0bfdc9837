"""Kernels as PyTorch operators, so that torch.compile can trace them."""

import itertools
import sys
from typing import TYPE_CHECKING, Any

from ._arrays import DTYPE_CODES, DTYPE_NAMES

if TYPE_CHECKING:
    from ._runtime import Kernel, Library


def register(library: "Library") -> str:
    """Defines torch.ops.NAME.KERNEL, and returns NAME. A second library of one name gets NAME_2."""
    torch = sys.modules["torch"]
    taken = vars(torch.library).setdefault("_kernloom_namespaces", set())
    namespace = next(name for n in itertools.count(1) if (name := library.name + f"_{n}" * (n > 1)) not in taken)
    taken.add(namespace)
    for kernel in library.kernels.values():
        _define(torch, namespace, kernel)
    return namespace


def _define(torch: Any, namespace: str, kernel: "Kernel") -> None:
    count = len(kernel.given)
    arguments = [f"Tensor(a{n}!)" if tensor.role == "update" else "Tensor" for n, tensor in enumerate(kernel.given)]
    arguments += ["SymInt" if scalar.kind == "int" else scalar.kind for scalar in kernel.scalars]
    # Positions name the arguments, since a schema's grammar has keywords of its own.
    names = [f"arg{n}" for n in range(len(arguments))]
    results = ", ".join(["Tensor"] * len(kernel.outputs))
    parameters = ", ".join(map("{} {}".format, arguments, names))
    schema = f"({parameters}) -> {results if len(kernel.outputs) == 1 else f'({results})'}"
    home = "cpu" if kernel.library.simulated else "cuda"

    def empty_outputs(*values: Any) -> tuple[Any, ...]:
        tensors = values[:count]
        dtypes = [DTYPE_CODES[str(tensor.dtype).removeprefix("torch.")] for tensor in tensors]
        layouts = kernel.output_layouts(dtypes, [tensor.shape for tensor in tensors], values[count:])
        device = tensors[0].device if tensors else home
        return tuple(
            torch.empty(shape, dtype=getattr(torch, DTYPE_NAMES[dtype]), device=device) for dtype, shape in layouts
        )

    def run(*values: Any) -> Any:
        with torch.no_grad():
            return kernel.call(
                values[:count], values[count:], (None,) * len(kernel.outputs) if count else empty_outputs(*values), None
            )

    def fake(*values: Any) -> Any:
        return kernel.result(empty_outputs(*values))

    mutated = [name for name, tensor in zip(names, kernel.given, strict=False) if tensor.role == "update"]
    torch.library.custom_op(f"{namespace}::{kernel.op_name}", run, mutates_args=mutated, schema=schema).register_fake(
        fake
    )


def call_traced(
    kernel: "Kernel", given: tuple[Any, ...], scalars: tuple[Any, ...], outputs: tuple[Any, ...], stream: Any
) -> Any:
    torch = sys.modules["torch"]
    if stream is not None:
        raise ValueError(f"{kernel.name}: under torch.compile, a kernel runs on the current stream")
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in given):
        raise ValueError(
            f"{kernel.name}: an argument requires a gradient, which a kernel would lose; use torch.no_grad()"
        )
    result = getattr(getattr(torch.ops, kernel.library.torch_namespace()), kernel.op_name)(*given, *scalars)
    results = (result,) if len(outputs) == 1 else result or ()
    return kernel.result(
        tuple(new if old is None else old.copy_(new) for old, new in zip(outputs, results, strict=True))
    )
