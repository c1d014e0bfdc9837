"""One block of Llama 3 8B from generated kernels, checked against PyTorch and timed beside torch.compile."""

import sys
from pathlib import Path

import kernloom
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))
from method import Graph, duel
from model import GROUPS, HEADS, in_pytorch, random_arguments

kernels = kernloom.load(Path(__file__).with_name("block.yaml"))


def generated(x, cos, sin, gain1, w_qkv, w_out, gain2, w_gate_up, w_down):
    qkv = kernels.project(kernels.rmsnorm(x, gain1), w_qkv).view(len(x), -1, 128)
    qk = kernels.rotate(qkv[:, : HEADS + GROUPS], cos, sin)
    mixed = kernels.attend(qk[:, :HEADS], qk[:, HEADS:], qkv[:, HEADS + GROUPS :])
    x = kernels.project_and_add(mixed.flatten(1), w_out, x)
    return kernels.project_and_add(kernels.gate(kernels.rmsnorm(x, gain2), w_gate_up), w_down, x)


def main():
    torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    arguments = random_arguments()
    wanted = in_pytorch(*(each.float() for each in arguments))
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        compiled = torch.compile(in_pytorch, dynamic=False)
        ours, theirs = (((block(*arguments) - wanted).norm() / wanted.norm()).item() for block in (generated, compiled))
        print(f"error against f32: generated {ours:.1e}, torch.compile {theirs:.1e}")
        assert ours < 0.01
        result = duel(Graph(generated, [arguments]), Graph(compiled, [arguments]))
    print(f"generated {result.ours_us:.0f} µs, torch.compile {result.peer_us:.0f} µs, ratio {result.ratio:.3f}")


if __name__ == "__main__":
    main()
