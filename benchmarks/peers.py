"""For each kernel: its arguments, and the best that PyTorch offers for the same math, in the layout that suits it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

FP8 = torch.float8_e4m3fn
EXPERT_ENDS = (700, 2100, 2100, 3000, 4800, 5100, 7000, 8192)


@dataclass(frozen=True)
class Contest:
    peer_name: str
    make: Callable[[], Sequence[Any]]
    ours: Callable[..., Any]
    peer: Callable[..., Any]
    for_peer: Callable[..., Sequence[Any]] = lambda *arguments: arguments
    tolerance: float = 0.01  # on the relative norm of the difference
    limit_us: float | None = None  # takes the place of the peer's time


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16, scale: float = 1) -> torch.Tensor:
    return (torch.randn(shape, device="cuda") * scale).to(dtype)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    torch.compiler.reset()
    return torch.compile(function, dynamic=False)


def linear(kernel: Any, M: int, N: int, K: int) -> Contest:
    return Contest("cuBLAS", lambda: (normal(M, K), normal(N, K)), kernel, lambda x, w: torch.mm(x, w.T))


def linear_gelu(kernel: Any, M: int, N: int, K: int) -> Contest:
    def peer(x, w, bias):
        return torch._addmm_activation(bias, x, w.T, use_gelu=True)

    return Contest("cuBLASLt epilogue", lambda: (normal(M, K), normal(N, K), normal(N)), kernel, peer)


def linear_residual(kernel: Any, M: int, N: int, K: int) -> Contest:
    return Contest(
        "cuBLAS addmm",
        lambda: (normal(M, K), normal(N, K), normal(M, N)),
        kernel,
        lambda x, w, r: torch.addmm(r, x, w.T),
    )


def gated_linear(kernel: Any, M: int, N: int, K: int) -> Contest:
    peer = compiled(lambda x, gate, up: F.silu(x @ gate.T) * (x @ up.T))
    return Contest("torch.compile", lambda: (normal(M, K), normal(N, K), normal(N, K)), kernel, peer)


def batched_matmul(kernel: Any, B: int, M: int, N: int, K: int) -> Contest:
    return Contest("cuBLAS", lambda: (normal(B, M, K), normal(B, K, N)), kernel, torch.bmm)


def weight_gradient(kernel: Any, M: int, N: int, K: int) -> Contest:
    def peer(dy, x, dw):
        return torch.addmm(dw, dy.T, x, out_dtype=torch.float32, out=dw)

    def make():
        return normal(M, N), normal(M, K), normal(N, K, dtype=torch.float32)

    return Contest("cuBLAS", make, lambda dy, x, dw: kernel(dy, x, dw) or dw, peer)


def linear_fp8(kernel: Any, M: int, N: int, K: int) -> Contest:
    def make():
        return (
            normal(M, K, dtype=FP8),
            normal(N, K, dtype=FP8),
            torch.ones(M, device="cuda"),
            torch.ones(N, device="cuda"),
        )

    def peer(x, w, x_scale, w_scale):
        return torch._scaled_mm(x, w.T, x_scale[0], w_scale[0], out_dtype=torch.bfloat16)

    return Contest("cuBLASLt, one scale", make, kernel, peer)


def linear_fp8_blocks(kernel: Any, M: int, N: int, K: int) -> Contest:
    def make():
        scales = (normal(rows, K // 128, dtype=torch.float32).abs() for rows in (M, N // 128))
        return normal(M, K, dtype=FP8), normal(N, K, dtype=FP8), *scales

    def peer(x, w, x_scale, w_scale):
        return torch._scaled_mm(x, w.T, x_scale, w_scale.T, out_dtype=torch.bfloat16)

    return Contest("cuBLASLt, block scales", make, kernel, peer, lambda x, w, xs, ws: (x, w, xs.T.contiguous().T, ws))


def linear_int8(kernel: Any, M: int, N: int, K: int) -> Contest:
    def make():
        return normal(M, K, dtype=torch.int8, scale=32), normal(N, K, dtype=torch.int8, scale=32)

    return Contest("cuBLASLt", make, kernel, lambda x, w: torch._int_mm(x, w.T), tolerance=0)


def expert_linear(kernel: Any, E: int, M: int, N: int, K: int) -> Contest:
    ends = torch.tensor(EXPERT_ENDS, device="cuda", dtype=torch.int32)

    def peer(x, w, ends):
        return torch._grouped_mm(x, w.transpose(1, 2), ends)

    return Contest("torch._grouped_mm", lambda: (normal(M, K), normal(E, N, K), ends), kernel, peer)


def _rows(
    kernel: Any, make: Callable[[], Sequence[Any]], function: Callable[..., Any], tolerance: float = 0.01
) -> Contest:
    return Contest("torch.compile", make, kernel, compiled(function), tolerance=tolerance)


def silu_mul(kernel: Any, M: int, N: int) -> Contest:
    return _rows(kernel, lambda: (normal(M, N), normal(M, N)), lambda gate, up: F.silu(gate) * up)


def add_rmsnorm(kernel: Any, M: int, N: int) -> Contest:
    def function(x, weight, residual):
        total = residual.add_(x).float()
        return (total * torch.rsqrt(total.square().mean(-1, keepdim=True) + 1e-6) * weight).bfloat16()

    return _rows(kernel, lambda: (normal(M, N), normal(N), normal(M, N)), function)


def quantize_fp8(kernel: Any, M: int, N: int) -> Contest:
    def function(x):
        groups = x.float().view(M, N // 128, 128)
        scale = groups.abs().amax(-1).clamp(min=1e-4) / 448
        return (groups / scale[..., None]).to(FP8).view(M, N), scale

    return _rows(kernel, lambda: (normal(M, N),), function)


def transpose(kernel: Any, M: int, N: int) -> Contest:
    return _rows(kernel, lambda: (normal(M, N),), lambda x: x.T.contiguous(), 0)


def column_sum(kernel: Any, M: int, N: int) -> Contest:
    return _rows(kernel, lambda: (normal(M, N),), lambda x: x.float().sum(0), 1e-5)


def row_softmax(kernel: Any, M: int, N: int) -> Contest:
    return _rows(kernel, lambda: (normal(M, N),), lambda x: x.softmax(-1))


def cross_entropy(kernel: Any, M: int, V: int) -> Contest:
    def function(logits, labels):
        return F.cross_entropy(logits.float(), labels, reduction="none")

    return _rows(kernel, lambda: (normal(M, V), torch.randint(V, (M,), device="cuda")), function, 1e-5)


def heads_outermost(*tensors: torch.Tensor) -> list[torch.Tensor]:
    return [tensor.transpose(1, 2).contiguous() for tensor in tensors]


def attention(
    kernel: Any,
    B: int,
    S: int,
    L: int,
    H: int,
    G: int,
    D: int,
    causal: bool,
    spread: int = 1,
    growth: int = 0,
    flash: bool = False,
) -> Contest:
    """Scores have the standard deviation `spread`. With `growth`, they also rise by that much every 128 keys back."""

    def make():
        q, k = normal(B, S, H, D, scale=spread), normal(B, L, G, D)
        if growth:
            q[..., 0], k[..., 0] = D**0.5, (L - torch.arange(L, device="cuda"))[:, None] * growth / 128
        return q, k, normal(B, L, G, D)

    def peer(q, k, v):
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION if flash else SDPBackend.CUDNN_ATTENTION):
            return F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=H != G).transpose(1, 2)

    return Contest(
        "PyTorch flash" if flash else "cuDNN",
        make,
        lambda q, k, v: kernel(q, k, v, causal=causal)[0],
        peer,
        heads_outermost,
    )


def capped_window_attention(kernel: Any, B: int, S: int, H: int, window: int) -> Contest:
    mask = create_block_mask(lambda b, h, i, j: (j <= i) & (i - j < window), None, None, S, S)
    flex = compiled(flex_attention)

    def peer(q, k, v):
        return flex(q, k, v, lambda score, b, h, i, j: 50 * torch.tanh(score / 50), mask).transpose(1, 2)

    return Contest(
        "FlexAttention",
        lambda: [normal(B, S, H, 128) for _ in "qkv"],
        lambda q, k, v: kernel(q, k, v, window=window),
        peer,
        heads_outermost,
    )


def packed_attention(kernel: Any, B: int, S: int, H: int, batched: Any) -> Contest:
    ends = torch.arange(1, B + 1, device="cuda", dtype=torch.int32) * S

    def ours(*tensors):
        return kernel(*(tensor.flatten(0, 1) for tensor in tensors), ends).unflatten(0, (B, S))

    return Contest(
        "our own batch",
        lambda: [normal(B, S, H, 128) for _ in "qkv"],
        ours,
        lambda q, k, v: batched(q, k, v, causal=True)[0],
    )


def _against_cudnn(shapes: Sequence[Sequence[int]], ours: Callable[..., Any], peer: Callable[..., Any]) -> Contest:
    """All tensors lie channels last. PyTorch takes them with the channels second, and cuDNN tries its algorithms."""
    torch.backends.cudnn.benchmark = True
    return Contest(
        "cuDNN, channels last",
        lambda: [normal(*shape) for shape in shapes],
        ours,
        lambda *tensors: peer(*tensors).permute(0, 2, 3, 1),
        lambda *tensors: [tensor.permute(0, 3, 1, 2) for tensor in tensors],
    )


def conv_nhwc(kernel: Any, B: int, H: int, W: int, C: int, O: int, R: int, STRIDE: int) -> Contest:  # noqa: E741
    return _against_cudnn(
        [(B, H, W, C), (O, R, R, C)],
        lambda x, w: kernel(x, w, STRIDE=STRIDE),
        lambda x, w: F.conv2d(x, w, stride=STRIDE, padding=R // 2),
    )


def _gradient(dy: torch.Tensor, x: torch.Tensor, w: torch.Tensor, stride: int, which: int) -> torch.Tensor:
    wanted = [number == which for number in range(3)]
    settings = ([stride] * 2, [1, 1], [1, 1], False, [0, 0], 1)
    return torch.ops.aten.convolution_backward(dy, x, w, None, *settings, wanted)[which]


def conv_input_gradient(kernel: Any, B: int, H: int, W: int, C: int, O: int, STRIDE: int) -> Contest:  # noqa: E741
    x = normal(B, H, W, C).permute(0, 3, 1, 2)
    return _against_cudnn(
        [(B, H // STRIDE, W // STRIDE, O), (O, 3, 3, C)],
        lambda dy, w: kernel(dy, w, STRIDE=STRIDE),
        lambda dy, w: _gradient(dy, x, w, STRIDE, 0),
    )


def conv_weight_gradient(kernel: Any, B: int, H: int, W: int, C: int, O: int, STRIDE: int) -> Contest:  # noqa: E741
    w = normal(O, 3, 3, C).permute(0, 3, 1, 2)
    return _against_cudnn(
        [(B, H, W, C), (B, H // STRIDE, W // STRIDE, O)],
        lambda x, dy: kernel(x, dy, STRIDE=STRIDE),
        lambda x, dy: _gradient(dy, x, w, STRIDE, 1),
    )
