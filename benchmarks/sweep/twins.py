"""The arguments of a case, and its twin in PyTorch."""

import torch
import torch.nn.functional as F
from field.problem import Arguments, Twin
from field.twins.tensors import normal
from torch import Tensor

from sweep.cases import Case

_DTYPES = {"bf16": torch.bfloat16, "f32": torch.float32}


def arguments_of(case: Case) -> Arguments:
    dtype = _DTYPES[case.dtype]
    stored = normal(*(case.shape[axis] for axis in case.order), dtype=dtype)
    arguments = Arguments(x=stored.permute(*map(case.order.index, range(len(case.shape)))))
    if case.has_weight:
        arguments["w"] = normal(*(case.shape[axis] for axis in case.axes), dtype=dtype)
    return arguments


def twin_of(case: Case) -> Twin:
    """Its result is dense, as a kernel's is."""
    axes = case.axes
    broadcast = [extent if axis in axes else 1 for axis, extent in enumerate(case.shape)]
    results = {
        "gate": lambda x, w: F.silu(x) * w.view(broadcast),
        "permute": lambda x, w: 2 * x.permute(axes),
        "sum": lambda x, w: x.sum(axes),
        "max": lambda x, w: x.amax(axes),
        "argmax": lambda x, w: x.argmax(axes[0]),
        "variance": lambda x, w: x.var(axes, correction=0),
        "softmax": lambda x, w: (x - x.logsumexp(axes, keepdim=True)).exp(),
        "norm": lambda x, w: x * (x.square().mean(axes, keepdim=True) + 1e-6).rsqrt() * w.view(broadcast),
    }
    result_of = results[case.kind]

    def twin(x: Tensor, w: Tensor | None = None) -> Tensor:
        result = result_of(x.float(), w)
        return (result.to(x.dtype) if result.is_floating_point() else result).contiguous()

    return twin
