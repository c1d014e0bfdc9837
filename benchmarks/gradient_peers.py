"""The contests of `gradients.yaml`. Each one's last argument is the gradient of the result."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from peers import Contest, capped_window_attention, compiled, heads_outermost, normal

_TOLERANCE = 0.02  # both sides round their gradients to bf16 on the way


def there_and_back(function: Callable[..., Any]) -> Callable[..., Any]:
    """Gives the result, and then the gradient of each float argument."""

    def call(*arguments):
        *inputs, d_result = (each.detach() for each in arguments)
        leaves = [each.requires_grad_() for each in inputs if each.is_floating_point()]
        result = function(*inputs)
        return result.detach(), *torch.autograd.grad(result, leaves, d_result)

    return call


def _against_compiled(kernel: Any, make: Callable[[], Any], function: Callable[..., Any]) -> Contest:
    peer = there_and_back(compiled(function))
    return Contest("torch.compile, both ways", make, there_and_back(kernel), peer, tolerance=_TOLERANCE)


def trained_attention_backward(
    kernel: Any, B: int, S: int, H: int, G: int, D: int, causal: bool, forward: Any
) -> Contest:
    def make():
        q, k, v = normal(B, S, H, D), normal(B, S, G, D), normal(B, S, G, D)
        return q, k, v, *forward(q, k, v, causal=causal), normal(B, S, H, D)

    def for_peer(q, k, v, o, saved, d_o):
        q, k, v, d_o = heads_outermost(q, k, v, d_o)
        results = torch.ops.aten._scaled_dot_product_cudnn_attention(q, k, v, None, True, 0.0, causal)
        return d_o, q, k, v, *results[:2], *results[6:8]

    def peer(*tensors):
        backward = torch.ops.aten._scaled_dot_product_cudnn_attention_backward
        return tuple(each.transpose(1, 2) for each in backward(*tensors, None, None, None, S, S, 0.0, causal))

    return Contest("cuDNN's backward", make, lambda *given: kernel(*given, causal=causal), peer, for_peer, _TOLERANCE)


def trained_capped_attention(kernel: Any, B: int, S: int, H: int, window: int) -> Contest:
    forward = capped_window_attention(kernel, B, S, H, window)

    def peer(q, k, v, d_o):
        o, *gradients = there_and_back(forward.peer)(q, k, v, d_o.transpose(1, 2))
        return o, *(each.transpose(1, 2) for each in gradients)

    def make():
        return *forward.make(), normal(B, S, H, 128)

    return Contest("FlexAttention, both ways", make, there_and_back(forward.ours), peer, heads_outermost, _TOLERANCE)


def trained_rmsnorm(kernel: Any, M: int, N: int) -> Contest:
    def function(x, gain):
        x = x.float()
        return (x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * gain).bfloat16()

    return _against_compiled(kernel, lambda: (normal(M, N), normal(N), normal(M, N)), function)


def trained_mlp(kernel: Any, M: int, C: int, F: int) -> Contest:
    def function(x, w_gate, w_up, w_down):
        return (torch.nn.functional.silu(x @ w_gate.T) * (x @ w_up.T)) @ w_down.T

    def make():
        weights = (normal(rows, columns, scale=columns**-0.5) for rows, columns in ((F, C), (F, C), (C, F)))
        return normal(M, C), *weights, normal(M, C)

    return _against_compiled(kernel, make, function)


def trained_loss(kernel: Any, M: int, C: int, V: int) -> Contest:
    def function(x, w, target):
        return F.cross_entropy((x @ w.T).float(), target, reduction="none")

    def make():
        target = torch.randint(V, (M,), device="cuda")
        return normal(M, C), normal(V, C, scale=C**-0.5), target, normal(M, dtype=torch.float32)

    return _against_compiled(kernel, make, function)


def trained_conv(kernel: Any, B: int, H: int, W: int, C: int, O: int) -> Contest:  # noqa: E741
    """PyTorch rounds the sum before it adds the bias, so a few elements fall on the other side of the kink."""

    def function(x, w, bias):
        return F.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), bias, padding=1).relu().permute(0, 2, 3, 1)

    def make():
        return normal(B, H, W, C), normal(O, 3, 3, C, scale=(9 * C) ** -0.5), normal(O), normal(B, H, W, O)

    torch.backends.cudnn.benchmark = True
    peer = there_and_back(compiled(function))
    return Contest("torch.compile, both ways", make, there_and_back(kernel), peer, tolerance=0.05)
