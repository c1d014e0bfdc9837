"""On a Hopper GPU, `python tests/record_layouts.py tests/data/layouts.npz` records what test_simulator.py expects."""

import sys

import numpy as np
from support import TESTS, built, last_schedule


def windows(kernels, step, dilation, pad):
    """Each box runs over the padding, and on into the next row, plane and image."""
    image = (np.arange(3 * 2 * 4 * 7 * 64) % 2039 + 1).astype(np.float16).reshape(3, 2, 4, 7, 64)
    identity = np.eye(512, dtype=np.float16).reshape(512, 2, 2, 2, 64)
    dump = kernels.windows(image, identity, STEP=step, DILATION=dilation, PAD=pad)
    assert "wgmma" in last_schedule(kernels)
    return dump


def layouts(target):
    kernels = built(TESTS / "specs/layouts.yaml", target)
    numbered = np.arange(1024, dtype=np.uint16).reshape(16, 64)
    memory = (np.arange(16384) ** 2 % 8191 % 15 - 7).astype(np.float16).view(np.uint32)  # small, so that sums are exact
    dumps = {"windows_dense": windows(kernels, 1, 1, 0), "windows_strided": windows(kernels, 2, 3, 2)}
    for swizzle in (0, 32, 64, 128):
        dumps[f"box_{swizzle}"] = kernels.swizzles(numbered, swizzle=swizzle)
        dumps[f"registers_{swizzle}"] = kernels.fragments(memory, swizzle=swizzle)
    return dumps


if __name__ == "__main__":
    np.savez_compressed(sys.argv[1], **layouts("cuda"))
