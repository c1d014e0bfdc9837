"""Language models: norms and activations, forward and backward."""

from functools import cache, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from field.problem import Arguments, Call, Case, Sizes, Twin, problem
from field.twins.operators import rms_normalized
from field.twins.tensors import constant, integers, normal, positions, uniform


@problem(full=Sizes(M=16384, N=4096), small=Sizes(M=5, N=24))
def rmsnorm_backward(M: int, N: int) -> Case:
    def twin(dy: Tensor, x: Tensor, gain: Tensor, rstd: Tensor) -> tuple[Tensor, Tensor]:
        normed = x.float() * rstd[:, None]
        scaled = dy.float() * gain
        dx = (scaled - normed * (scaled * normed).mean(-1, keepdim=True)) * rstd[:, None]
        return dx.to(x.dtype), (dy * normed).sum(0)

    x = normal(M, N)
    arguments = Arguments(dy=normal(M, N), x=x, gain=normal(N), rstd=x.float().square().mean(-1).rsqrt())
    return arguments, twin


@problem(full=Sizes(T=16384, H=32, D=128), small=Sizes(T=3, H=2, D=128))
def head_norm_backward(T: int, H: int, D: int) -> Case:
    def twin(dy: Tensor, x: Tensor, gain: Tensor, eps: float) -> tuple[Tensor, Tensor]:
        rstd = torch.rsqrt(x.float().square().mean(-1, keepdim=True) + eps)
        normed = x * rstd
        scaled = dy.float() * gain
        dx = (scaled - normed * (scaled * normed).mean(-1, keepdim=True)) * rstd
        return dx.to(x.dtype), (dy * normed).sum((0, 1))

    return Arguments(dy=normal(T, H, D), x=normal(T, H, D), gain=normal(D), eps=1e-6), twin


@problem(full=Sizes(M=16384, N=5376), small=Sizes(M=5, N=24))
def gemma_sandwich_norm(M: int, N: int) -> Case:
    def twin(x: Tensor, post: Tensor, pre: Tensor, eps: float, residual: Tensor) -> Tensor:
        total = (residual + rms_normalized(x, eps) * (1 + post.float())).to(x.dtype)
        residual.copy_(total)
        return (rms_normalized(total, eps) * (1 + pre.float())).to(x.dtype)

    arguments = Arguments(
        x=normal(M, N),
        post=normal(N, scale=0.1),
        pre=normal(N, scale=0.1),
        eps=1e-6,
        residual=normal(M, N),
    )
    return arguments, twin


@problem(full=Sizes(M=4096, HIDDEN=14336), small=Sizes(M=5, HIDDEN=24))
def swiglu_backward(M: int, HIDDEN: int) -> Case:
    def twin(dy: Tensor, x: Tensor) -> Tensor:
        gate, up = x.chunk(2, -1)
        dy, gate = dy.float(), gate.float()
        sigmoid = gate.sigmoid()
        dgate = (dy * up * sigmoid * (1 + gate * (1 - sigmoid))).to(x.dtype)
        dup = (dy * gate * sigmoid).to(x.dtype)
        return torch.cat((dgate, dup), -1)

    return Arguments(dy=normal(M, HIDDEN), x=normal(M, 2 * HIDDEN)), twin


def philox_uniform(seed: Tensor, count: int) -> Tensor:
    """`uniform` at the first `count` positions, so that both sides drop the same elements."""
    word = 0xFFFFFFFF
    counters = positions(-(-count // 4), seed)
    a, b, c, d = counters & word, counters >> 32, 0 * counters, 0 * counters
    low, high = seed & word, seed >> 32 & word
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (second >> 32 & word) ^ b ^ low, second & word, (first >> 32 & word) ^ d ^ high, first & word
        low, high = (low + 0x9E3779B9) & word, (high + 0xBB67AE85) & word
    return (torch.stack((a, b, c, d), 1).flatten()[:count] >> 8).float() / 2**24


def with_own_dropout(arguments: Arguments) -> Call:
    """What a user of PyTorch runs. It draws another mask, and in fewer steps than the twin."""
    return partial(_compiled_dropout_add_norm(), **arguments)


@cache
def _compiled_dropout_add_norm() -> Twin:
    def layer(
        x: Tensor, residual: Tensor, gain: Tensor, bias: Tensor, seed: Tensor, p: float, eps: float
    ) -> tuple[Tensor, Tensor]:
        total = residual + F.dropout(x, p)
        return total, F.layer_norm(total, gain.shape, gain, bias, eps)

    return torch.compile(layer, dynamic=False)


@problem(full=Sizes(M=16384, N=4096), small=Sizes(M=5, N=24), vendor=with_own_dropout)
def dropout_add_norm(M: int, N: int) -> Case:
    def twin(
        x: Tensor, residual: Tensor, gain: Tensor, bias: Tensor, seed: Tensor, p: float, eps: float
    ) -> tuple[Tensor, Tensor]:
        keep = philox_uniform(seed, M * N).view(M, N) >= p
        total = (residual + torch.where(keep, x.float() / (1 - p), 0)).to(x.dtype)
        return total, F.layer_norm(total, (N,), gain, bias, eps)

    arguments = Arguments(
        x=normal(M, N),
        residual=normal(M, N),
        gain=normal(N),
        bias=normal(N),
        seed=constant(1234, torch.int64),
        p=0.1,
        eps=1e-5,
    )
    return arguments, twin


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.float().chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


@problem(full=Sizes(T=8192, H=32, G=8, P=40960), small=Sizes(T=3, H=4, G=2, P=7))
def qk_norm_rope(T: int, H: int, G: int, P: int) -> Case:
    def twin(
        qkv: Tensor, q_gain: Tensor, k_gain: Tensor, table: Tensor, pos: Tensor, G: int, eps: float
    ) -> tuple[Tensor, Tensor]:
        cos, sin = table[pos][:, None].chunk(2, -1)
        q, k = qkv[:, :H], qkv[:, H:-G].contiguous()
        q = rotated(rms_normalized(q, eps) * q_gain, cos, sin).to(qkv.dtype)
        k = rotated(rms_normalized(k, eps) * k_gain, cos, sin).to(qkv.dtype)
        return q, k

    arguments = Arguments(
        qkv=normal(T, H + 2 * G, 128),
        q_gain=normal(128),
        k_gain=normal(128),
        table=uniform(P, 128, low=-1, dtype=torch.float32),
        pos=integers(T, high=P, dtype=torch.int64),
        G=G,
        eps=1e-6,
    )
    return arguments, twin


@problem(full=Sizes(M=8192, N=8192, G=8), small=Sizes(M=3, N=32, G=4))
def gated_group_norm(M: int, N: int, G: int) -> Case:
    def twin(x: Tensor, z: Tensor, gain: Tensor, G: int, eps: float) -> tuple[Tensor, Tensor]:
        gated = (x.float() * F.silu(z.float())).view(M, G, -1)
        rstd = torch.rsqrt(gated.square().mean(-1) + eps)
        normed = (gated * rstd[..., None]).view(M, N)
        return (normed * gain).to(x.dtype), rstd

    return Arguments(x=normal(M, N), z=normal(M, N), gain=normal(N), G=G, eps=1e-5), twin
