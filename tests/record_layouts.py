"""On a Hopper GPU, `python tests/record_layouts.py tests/data/layouts.npz` records what test_simulator.py expects."""

import sys

import numpy as np
from support import TESTS, built


def layouts(target):
    kernels = built(TESTS / "specs/layouts.yaml", target)
    numbered = np.arange(1024, dtype=np.uint16).reshape(16, 64)
    memory = (np.arange(16384) ** 2 % 8191 % 15 - 7).astype(np.float16).view(np.uint32)  # small, so that sums are exact
    swizzles = (0, 32, 64, 128)
    return {f"box_{swizzle}": kernels.swizzles(numbered, swizzle=swizzle) for swizzle in swizzles} | {
        f"registers_{swizzle}": kernels.fragments(memory, swizzle=swizzle) for swizzle in swizzles
    }


if __name__ == "__main__":
    np.savez_compressed(sys.argv[1], **layouts("cuda"))
