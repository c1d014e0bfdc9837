"""Generates tokens with a model of Llama 3 8B's shape: random 4-bit weights, a paged cache and sampling, all specs.

Each step is one CUDA graph. With no GPU, it runs on the simulator.
"""

import argparse
import time
from pathlib import Path

import kernloom
import torch
import torch.nn.functional as F

HEAD, PAGE, GROUP, LIKELIEST = 128, 16, 128, 50
BYTES_PER_US = 3.0e6  # of an H100
kernels = kernloom.load(Path(__file__).with_name("model.yaml"))


def quantised(rows, columns):
    """Two levels in a byte, the earlier in its low bits, and a scale for each group."""
    low, high = torch.randint(1, 16, (2, rows, columns // 2), dtype=torch.uint8)
    return low | high << 4, ((0.5 + torch.rand(rows, columns // GROUP)) / (4.3 * columns**0.5)).bfloat16()


def expanded(levels, scale):
    pairs = torch.stack([levels & 15, levels >> 4], -1).flatten(1).float() - 8
    return (pairs * scale.repeat_interleave(GROUP, 1)).bfloat16().float()


class Model:
    def __init__(self, sizes):
        width, pages = HEAD * sizes.heads, sizes.batch * (sizes.tokens // PAGE + 1)
        self.splits = [sizes.heads, sizes.groups, sizes.groups]
        self.embedding, self.gain = torch.randn(sizes.words, width).bfloat16(), (torch.rand(width) + 0.5).bfloat16()
        self.head = quantised(sizes.words, width)
        shapes = {"qkv": (HEAD * sum(self.splits), width), "out": (width, width)}
        shapes |= {"up": (2 * sizes.hidden, width), "down": (width, sizes.hidden)}
        self.layers = [{name: quantised(*shape) for name, shape in shapes.items()} for _ in range(sizes.layers)]
        self.caches = torch.full((sizes.layers, 2, pages, PAGE, sizes.groups, HEAD), torch.nan, dtype=torch.bfloat16)
        self.table = torch.randperm(pages, dtype=torch.int32).view(sizes.batch, -1)
        self.tokens = torch.randint(sizes.words, (sizes.batch, sizes.tokens + 1))
        self.position = torch.zeros(sizes.batch, dtype=torch.int32)

    def step(self):
        """Everything that changes from step to step is on the device."""
        x = kernels.embed(self.embedding, self.tokens, self.position)
        for layer, cache in zip(self.layers, self.caches, strict=True):
            qkv = kernels.project(kernels.norm(x, self.gain), *layer["qkv"]).unflatten(1, (-1, HEAD))
            q = kernels.remember(*qkv.split(self.splits, 1), self.table, self.position, *cache)
            x = kernels.project(kernels.attend(q, *cache, self.table, self.position).flatten(1), *layer["out"], x)
            hidden = kernels.gate(kernels.project(kernels.norm(x, self.gain), *layer["up"]))
            x = kernels.project(hidden, *layer["down"], x)
        logits = kernels.project(kernels.norm(x, self.gain), *self.head)
        kernels.sample(logits, self.tokens, self.position, seed=0, K=LIKELIEST)
        return logits

    def in_pytorch(self, tokens):
        """The logits after the last of the tokens, in f32 and with no cache."""
        angles = torch.outer(torch.arange(tokens.shape[1]), 500000 ** -(torch.arange(64) / 64))

        def rotated(heads):
            low, high = heads.chunk(2, -1)
            return torch.cat([low * angles.cos() - high * angles.sin(), high * angles.cos() + low * angles.sin()], -1)

        def projected(x, weight):
            return F.linear(F.rms_norm(x, self.gain.shape, self.gain.float(), 1e-5), expanded(*weight))

        x = self.embedding[tokens].float()
        for layer in self.layers:
            q, k, v = projected(x, layer["qkv"]).unflatten(2, (-1, HEAD)).transpose(1, 2).split(self.splits, 1)
            mixed = F.scaled_dot_product_attention(rotated(q), rotated(k), v, is_causal=True, enable_gqa=True)
            x = x + F.linear(mixed.transpose(1, 2).flatten(2), expanded(*layer["out"]))
            gate, up = projected(x, layer["up"]).chunk(2, -1)
            x = x + F.linear(F.silu(gate) * up, expanded(*layer["down"]))
        return projected(x[:, -1], self.head)

    def bytes_for_a_step(self):
        """On average, half of the cache is in use."""
        weights = [self.head, *(weight for layer in self.layers for weight in layer.values())]
        return sum(part.nbytes for weight in weights for part in weight) + self.caches.nbytes / 2


def replay(model, steps):
    """Gives the last logits."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = model.step()
    start = time.perf_counter()
    for _ in range(steps):
        graph.replay()
    torch.cuda.synchronize()
    taken, needed = 1e6 * (time.perf_counter() - start) / steps, model.bytes_for_a_step() / BYTES_PER_US
    print(f"a step takes {taken:.0f} µs, and its bytes need {needed:.0f} µs")
    return logits


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {"batch": 1, "tokens": 256, "layers": 32, "heads": 32, "groups": 8, "hidden": 14336, "words": 128256}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    sizes = parser.parse_args()
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(0)
    model = Model(sizes)
    logits = model.step()
    if logits.is_cuda:
        logits = replay(model, sizes.tokens - 1)
    else:
        for _ in range(sizes.tokens - 1):
            logits = model.step()
    wanted = model.in_pytorch(model.tokens[:, :-1])
    error = ((logits - wanted).norm() / wanted.norm()).item()
    print(f"tokens {model.tokens[0, :8].tolist()} …\nerror of the last logits against PyTorch in f32: {error:.1e}")
    assert error < 0.05
    assert (logits.gather(1, model.tokens[:, -1:]) >= logits.topk(LIKELIEST).values[:, -1:]).all()


if __name__ == "__main__":
    main()
