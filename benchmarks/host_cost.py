"""The host's time for a call with given outputs, beside `torch.add` and Triton. It needs `scons` run first."""

import statistics
import sys
import time
from pathlib import Path

import torch
import triton
import triton.language as tl

sys.path.insert(0, str(Path(__file__).parents[1] / "out" / "python"))
import kernels


@triton.jit
def silu_mul(gate, up, y, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    g = tl.load(gate + at, at < count).to(tl.float32)
    tl.store(y + at, g * tl.sigmoid(g) * tl.load(up + at, at < count), at < count)


def microseconds(call, count=500):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count * 1e6


def main():
    a, b, y = torch.randn(3, 64, 64, device="cuda", dtype=torch.bfloat16)
    calls = {
        "torch.add": lambda: torch.add(a, b, out=y),
        "Triton": lambda: silu_mul[(4,)](a, b, y, 4096, BLOCK=1024),
        "silu_mul": lambda: kernels.silu_mul(a, b, y=y),
        "linear": lambda: kernels.linear(a, b, y=y),
    }
    rounds = [{name: microseconds(call) for name, call in calls.items()} for _ in range(21)]
    for name in calls:
        ratio = statistics.median(each[name] / each["torch.add"] for each in rounds)
        print(f"{name}: {statistics.median(each[name] for each in rounds):.1f} µs, {ratio:.2f} of torch.add's")


if __name__ == "__main__":
    main()
