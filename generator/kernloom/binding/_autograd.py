"""Kernels that have `backward`, under PyTorch's autograd."""

import sys
from collections.abc import Callable
from typing import Any

from ._arrays import UNWANTED
from ._plain import require_plain_tensor, require_plain_traced
from ._signature import Signature
from ._torch import EagerCall, Values, is_numpy, new_outputs, operator_for, schema_types


def _requires_gradient(value: Any) -> bool:
    return isinstance(value, sys.modules["torch"].Tensor) and bool(value.requires_grad)


def is_needed(given: Values) -> bool:
    return bool(sys.modules["torch"].is_grad_enabled()) and any(_requires_gradient(value) for value in given)


def _positions(kernel: Signature, backward: Signature) -> list[int]:
    """Of the input that each gradient belongs to."""
    names = [f"d_{tensor.name}" for tensor in kernel.given]
    return [names.index(gradient.name) for gradient in backward.outputs]


def call(
    kernel: Signature,
    forward: Signature,
    backward: Signature,
    registered_namespace: Callable[[], str],
    given: Values,
    scalars: Values,
    outputs: Values,
    stream: Any,
) -> Any:
    torch = sys.modules["torch"]
    is_traced, listed = torch.compiler.is_compiling(), _positions(kernel, backward)
    if stream is not None or any(output is not None for output in outputs):
        raise ValueError(f"{kernel.name}: under autograd, a kernel makes its own outputs, on the current stream")
    for position, (tensor, value) in enumerate(zip(kernel.given, given, strict=True)):
        subject = f"{kernel.name}: {tensor.name}"
        if value is None and tensor.optional:
            continue
        if not isinstance(value, torch.Tensor):
            raise TypeError(f"{subject} must be a PyTorch tensor under autograd, but is {type(value).__name__}")
        (require_plain_traced if is_traced else require_plain_tensor)(value, subject)
        if value.requires_grad and position not in listed:
            raise ValueError(f"{subject} requires a gradient, but the spec's `backward` does not list it")
    if not is_traced:
        scalars = kernel.converted(scalars)
    elif any(is_numpy(value) for value in scalars):
        raise TypeError(f"{kernel.name}: under torch.compile and autograd, a scalar must be a Python number")
    results = getattr(getattr(torch.ops, registered_namespace()), forward.op_name)(*given, *scalars)
    return kernel.result(tuple(results[:-1]))


def _wanted_gradients(namespace: str, kernel: Signature, backward: Signature, run: EagerCall) -> Any:
    """The backward kernel as an operator that also takes which gradients to compute. The others come back empty."""
    torch, count = sys.modules["torch"], len(backward.given)

    def fake(*values: Any) -> Any:
        pairs = zip(new_outputs(backward, values[:count], values[count:-1]), values[-1], strict=True)
        return backward.result(tuple(each if is_wanted else each.new_empty(0) for each, is_wanted in pairs))

    def compute(*values: Any) -> Any:
        gradients = fake(*values)
        pairs = zip(gradients if isinstance(gradients, tuple) else (gradients,), values[-1], strict=True)
        with torch.no_grad():
            run(
                values[:count],
                values[count:-1],
                tuple(each if is_wanted else UNWANTED for each, is_wanted in pairs),
                None,
            )
        return gradients

    def refuse(*_: Any) -> None:
        raise RuntimeError(f"{kernel.name}: a kernel has no second derivative")

    # No library's name starts with an underscore.
    operator = operator_for(torch, f"_{namespace}_wanted", backward, [*schema_types(backward), "bool[]"], compute)
    operator.register_fake(fake)
    operator.register_autograd(refuse)
    return operator


def register(
    namespace: str, kernel: Signature, forward: Signature, backward: Signature, run_backward: EagerCall
) -> None:
    """Gives a derivative to the operators NAME and NAME_forward."""
    torch, count, positions = sys.modules["torch"], len(kernel.given), _positions(kernel, backward)
    gradients_of = _wanted_gradients(namespace, kernel, backward, run_backward)
    seeds = {tensor.name for tensor in backward.given[count + len(kernel.outputs) + 1 :]}

    def remember(ctx: Any, inputs: Values, output: Any) -> None:
        ctx.save_for_backward(*inputs[:count], *(output if isinstance(output, tuple) else (output,)))
        ctx.scalars = inputs[count:]
        ctx.set_materialize_grads(False)

    def derivative(ctx: Any, *incoming: Any) -> Values:
        tensors = ctx.saved_tensors
        if len(tensors) == count + len(kernel.outputs):  # the operator NAME itself saves nothing
            tensors += getattr(getattr(torch.ops, namespace), forward.op_name)(*tensors[:count], *ctx.scalars)[-1:]
        given = [each for output, each in zip(kernel.outputs, incoming, strict=False) if f"d_{output.name}" in seeds]
        wanted = [ctx.needs_input_grad[position] for position in positions]
        found = gradients_of(*tensors, *given, *ctx.scalars, wanted)
        results: list[Any] = [None] * (count + len(ctx.scalars))
        for position, gradient, is_wanted in zip(
            positions, found if len(wanted) > 1 else (found,), wanted, strict=True
        ):
            results[position] = gradient if is_wanted else None
        return tuple(results)

    for name in (kernel.op_name, forward.op_name):
        torch.library.register_autograd(f"{namespace}::{name}", derivative, setup_context=remember)
