"""The same block forward and backward, as two kernels with derived gradients, beside torch.compile."""

import gc
import sys
from pathlib import Path

import kernloom
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))
from method import Graph, duel
from model import GROUPS, HEADS, TOKENS, WIDTH, in_pytorch, random_arguments

kernels = kernloom.load(Path(__file__).with_name("training.yaml"))


def generated(x, cos, sin, gain1, w_q, w_k, w_v, w_out, gain2, w_gate, w_up, w_down):
    x = kernels.attention_layer(x, cos, sin, gain1, w_q, w_k, w_v, w_out)
    return kernels.mlp_layer(x, gain2, w_gate, w_up, w_down)


def apart(gain1, w_qkv, w_out, gain2, w_gate_up, w_down):
    """PyTorch is fastest with joined weights, and the specs take each by itself."""
    heads = w_qkv.view(-1, 128, WIDTH).split([HEADS, GROUPS, GROUPS])
    return gain1, *heads, w_out.view(WIDTH, HEADS, 128), gain2, *w_gate_up.chunk(2), w_down


def gradients(block):
    def call(d_y, x, cos, sin, *weights):
        x, *weights = (each.detach().requires_grad_() for each in (x, *weights))
        return torch.autograd.grad(block(x, cos, sin, *weights), [x, *weights], d_y)

    return call


def peak_megabytes(call, arguments):
    """Beyond the arguments."""
    gc.collect()  # compiling leaves tensors in cycles, which must not be freed during the call
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call(*arguments)
    return (torch.cuda.max_memory_allocated() - before) / 1e6


def worst_error(found, wanted):
    return max(((a - b).norm() / b.norm()).item() for a, b in zip(found, wanted, strict=True))


def main():
    torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    joined = [torch.randn(TOKENS, WIDTH, device="cuda").bfloat16(), *random_arguments()]
    separate = [*joined[:4], *apart(*joined[4:])]
    wanted = gradients(in_pytorch)(*(each.float() for each in joined))
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        ours, theirs = gradients(generated), gradients(torch.compile(in_pytorch, dynamic=False))
        errors = worst_error(ours(*separate), [wanted[0], *apart(*wanted[1:])]), worst_error(theirs(*joined), wanted)
        print("worst gradient against f32: generated {:.1e}, torch.compile {:.1e}".format(*errors))
        assert errors[0] < 0.02
        peaks = peak_megabytes(ours, separate), peak_megabytes(theirs, joined)
        print("peak memory: generated {:.0f} MB, torch.compile {:.0f} MB".format(*peaks))
        result = duel(Graph(ours, [separate]), Graph(theirs, [joined]))
    print(f"generated {result.ours_us:.0f} µs, torch.compile {result.peer_us:.0f} µs, ratio {result.ratio:.3f}")


if __name__ == "__main__":
    main()
