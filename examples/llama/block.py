"""One block of Llama 3 8B from generated kernels, checked against PyTorch and timed beside torch.compile."""

import sys
from pathlib import Path

import kernloom
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))
from method import Graph, duel

TOKENS, WIDTH, HEADS, GROUPS, HIDDEN = 4096, 4096, 32, 8, 14336
kernels = kernloom.load(Path(__file__).with_name("block.yaml"))


def generated(x, cos, sin, gain1, w_qkv, w_out, gain2, w_gate_up, w_down):
    qkv = kernels.project(kernels.rmsnorm(x, gain1), w_qkv).view(len(x), -1, 128)
    qk = kernels.rotate(qkv[:, : HEADS + GROUPS], cos, sin)
    mixed = kernels.attend(qk[:, :HEADS], qk[:, HEADS:], qkv[:, HEADS + GROUPS :])
    x = kernels.project_and_add(mixed.flatten(1), w_out, x)
    return kernels.project_and_add(kernels.gate(kernels.rmsnorm(x, gain2), w_gate_up), w_down, x)


def in_pytorch(x, cos, sin, gain1, w_qkv, w_out, gain2, w_gate_up, w_down):
    def rotated(heads):
        low, high = heads.chunk(2, -1)
        return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)

    qkv = F.linear(F.rms_norm(x, [WIDTH], gain1, 1e-5), w_qkv).view(1, len(x), -1, 128).transpose(1, 2)
    q, k, v = qkv.split([HEADS, GROUPS, GROUPS], 1)
    mixed = F.scaled_dot_product_attention(rotated(q), rotated(k), v, is_causal=True, enable_gqa=True)
    x = x + F.linear(mixed[0].transpose(0, 1).flatten(1), w_out)
    gate, up = F.linear(F.rms_norm(x, [WIDTH], gain2, 1e-5), w_gate_up).chunk(2, -1)
    return x + F.linear(F.silu(gate) * up, w_down)


def main():
    torch.set_default_device("cuda")
    torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured

    def weight(rows, columns):
        return torch.randn(rows, columns) / columns**0.5

    angles = torch.outer(torch.arange(TOKENS), 500000 ** -(torch.arange(64) / 64))
    attention = [torch.rand(WIDTH) + 0.5, weight(128 * (HEADS + 2 * GROUPS), WIDTH), weight(WIDTH, WIDTH)]
    mlp = [torch.rand(WIDTH) + 0.5, weight(2 * HIDDEN, WIDTH), weight(WIDTH, HIDDEN)]
    arguments = [each.bfloat16() for each in (torch.randn(TOKENS, WIDTH), angles.cos(), angles.sin(), *attention, *mlp)]
    wanted = in_pytorch(*(each.float() for each in arguments))
    torch.set_default_device(None)
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        compiled = torch.compile(in_pytorch, dynamic=False)
        ours, theirs = (((block(*arguments) - wanted).norm() / wanted.norm()).item() for block in (generated, compiled))
        print(f"error against f32: generated {ours:.1e}, torch.compile {theirs:.1e}")
        assert ours < 0.01
        result = duel(Graph(generated, [arguments]), Graph(compiled, [arguments]))
    print(f"generated {result.ours_us:.0f} µs, torch.compile {result.peer_us:.0f} µs, ratio {result.ratio:.3f}")


if __name__ == "__main__":
    main()
