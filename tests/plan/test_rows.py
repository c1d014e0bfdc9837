"""Memory-bound kernels that must pass over their data once."""

import numpy as np
import pytest
from kernloom.hardware.architectures import HOPPER
from support import (
    SPECS,
    assert_passes,
    built,
    kernel_text,
    last_schedule,
    launches,
    on_both_targets,
    plans_of,
    spec_of,
)

KERNELS = {
    "groups": kernel_text(
        "x: bf16[M, N]; G: size",
        "y: bf16[M, N]; top: f32[M, G]",
        "top[m, g] = max(x[m, g * (N // G) + i] for i in range(N // G)); y[m, n] = x[m, n] - top[m, n // (N // G)]",
        "groups",
        requires="[N % G == 0]",
    ),
    "blocks": kernel_text(
        "x: f32[M, N]",
        "y: f32[M, N]; top: f32[M // 4, N // 32]",
        "top[a, b] = max(x[4 * a + i, 32 * b + j] for i in range(4) for j in range(32));"
        "y[m, n] = x[m, n] - top[m // 4, n // 32] + n % 32",
        "blocks",
        requires="[M % 4 == 0, N % 32 == 0]",
    ),
    "halves": kernel_text(
        "x: bf16[M, 2 * H]; angle: f32[H]",
        "y: bf16[M, 2 * H]",
        "y[m, c] = (-x[m, c + H] if c < H else x[m, c - H]) * angle[c % H] + c // H",
        "halves",
    ),
    "planes": kernel_text(
        "x: bf16[B, C, H, W]; gain: f32[C]",
        "y: bf16[B, C, H, W]",
        "mu[b, c] = mean(x[b, c, i, j] for i in range(H) for j in range(W));"
        "y[b, c, i, j] = (x[b, c, i, j] - mu[b, c]) * gain[c]",
        "planes",
    ),
    "channels": kernel_text(
        "x: f32[B, H, W, C]; z: f32[C, H, W]",
        "total: f32[C]; +scaled: f32[C, H, W]",
        "total[c] = sum(x[b, i, j, c] for b in range(B) for i in range(H) for j in range(W));"
        "scaled[c, i, j] += z[c, i, j] * total[c]",
        "channels",
    ),
    "grouped_planes": kernel_text(
        "x: f32[C, H, W]; variance: f32[G]; K: size",
        "y: bf16[C, H, W]",
        "y[c, i, j] = x[c, i, j] * rsqrt(variance[c // K])",
        "grouped_planes",
    ),
    "strides": kernel_text(
        "x: bf16[M, N]; z: f32[M, 4 * L]",
        "y: bf16[M, L]",
        "y[m, i] = max(x[m, 2 * i + u - 1] for u in range(3)) + x[m, 3 * i + L] + z[m, 4 * i + 3]",
        "strides",
    ),
}
SPEC = KERNELS.values()


@on_both_targets
@pytest.mark.parametrize("name", KERNELS)
def test_each_is_right(name, target):
    assert_passes(spec_of(*SPEC), name, target)


def test_the_statistics_of_groups_and_blocks_share_a_launch_with_their_use():
    assert launches(plans_of(spec_of(*SPEC))["blocks"]) == ["reduce"]
    kernels, x = built(spec_of(*SPEC)), np.ones((2, 24), "bfloat16")
    assert (kernels.groups(x, G=3)[0] == 0).all()
    assert "," not in last_schedule(kernels)
    assert (kernels.groups(x, G=0)[0] == 1).all()  # there is no group, and `top` reads as zero


def test_a_thread_takes_a_column_of_each_half():
    kernels = built(spec_of(*SPEC))
    y = kernels.halves(np.arange(16).reshape(1, 16).astype("bfloat16"), np.ones(8, np.float32))
    assert y.astype(int).tolist() == [[*range(-8, -16, -1), *range(1, 9)]]
    assert last_schedule(kernels).endswith("_in_halves")


def test_the_rows_of_a_dense_plane_run_on_into_each_other():
    kernels, gain = built(spec_of(*SPEC)), np.ones(3, np.float32)
    wide = np.random.default_rng(0).integers(-4, 5, (2, 3, 8, 40)).astype("bfloat16")
    for x, is_flat in ((wide[..., :17].copy(), True), (wide[..., :17], False)):
        wanted = x.astype(np.float32) - x.astype(np.float32).mean((2, 3), keepdims=True)
        np.testing.assert_allclose(kernels.planes(x, gain).astype(np.float32), wanted, atol=0.02)
        assert last_schedule(kernels).endswith("x8_flat") == is_flat


def test_strided_reads_are_vectors():
    vectors = plans_of(spec_of(*SPEC))["strides"].variants[HOPPER][0].launched[0].vectors
    assert {tensor.name: width for tensor, width in vectors.items()} == {"x": 4, "z": 4, "y": 4}


def test_a_narrow_matrix_is_transposed_without_tiles():
    kernels = built(SPECS)
    for shape, is_tiled in (((200, 3), False), ((3, 200), False), ((16, 200), True)):
        x = np.arange(shape[0] * shape[1]).reshape(shape).astype("bfloat16")
        assert (kernels.transpose(x) == x.T).all()
        assert ("tiled" in last_schedule(kernels)) == is_tiled


def test_a_transposed_result_keeps_out_of_a_reductions_launch():
    compute = "y[m, n] = x[m, n]; z[n, m] = x[m, n]; top[()] = max(x[m, n] for m in range(M) for n in range(N))"
    spec = spec_of(kernel_text("x: bf16[M, N]", "y: e4m3[M, N]; z: e4m3[N, M]; top: f32[]", compute))
    assert sorted(launches(plans_of(spec)["k"])) == ["map", "reduce"]


def test_an_operand_of_two_products_is_stored_once():
    compute = (
        "d[m, n] = bf16(g[m, n] / 3); dx[m, k] = sum(d[m, n] * w[n, k] for n in range(N));"
        "dw[n, k] = sum(d[m, n] * x[m, k] for m in range(M))"
    )
    spec = spec_of(kernel_text("g: f32[M, N]; x: bf16[M, K]; w: bf16[N, K]", "dx: f32[M, K]; dw: f32[N, K]", compute))
    assert launches(plans_of(spec)["k"]) == ["map", "matmul", "matmul"]
