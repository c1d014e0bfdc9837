"""One block of Llama 3 8B in PyTorch."""

import torch
import torch.nn.functional as F

TOKENS, WIDTH, HEADS, GROUPS, HIDDEN = 4096, 4096, 32, 8, 14336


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


def random_arguments():
    def weight(rows, columns):
        return torch.randn(rows, columns) / columns**0.5

    with torch.device("cuda"):
        angles = torch.outer(torch.arange(TOKENS), 500000 ** -(torch.arange(64) / 64))
        attention = [torch.rand(WIDTH) + 0.5, weight(128 * (HEADS + 2 * GROUPS), WIDTH), weight(WIDTH, WIDTH)]
        mlp = [torch.rand(WIDTH) + 0.5, weight(2 * HIDDEN, WIDTH), weight(WIDTH, HIDDEN)]
        return [each.bfloat16() for each in (torch.randn(TOKENS, WIDTH), angles.cos(), angles.sin(), *attention, *mlp)]
