"""Memory-bound kernels that must pass over their data once."""

import itertools

import numpy as np
import pytest
from kernloom.hardware.architectures import HOPPER
from kernloom.plan.costs import bytes_of
from support import (
    SPECS,
    assert_passes,
    built,
    forecast_at,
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
    "norm_backward": kernel_text(
        "dy: bf16[B, T, N]; x: bf16[B, T, N]; gain: bf16[N]",
        "dx: bf16[B, T, N]; dgain: f32[N]; peak: f32[N]",
        "scale[b, t] = rsqrt(mean(x[b, t, n] ** 2 for n in range(N)) + 1);"
        "dx[b, t, n] = dy[b, t, n] * gain[n] * scale[b, t];"
        "dgain[n] = sum(dy[b, t, n] * x[b, t, n] * scale[b, t] for b in range(B) for t in range(T));"
        "peak[n] = max(dy[b, t, n] for b in range(B) for t in range(T))",
        "norm_backward",
    ),
    "both_layouts": kernel_text(
        "x: bf16[B, M, N]",
        "y: e4m3[B, M, N]; z: e4m3[B, N, M]; top: f32[]",
        "y[b, m, n] = x[b, m, n]; z[b, n, m] = x[b, m, n];"
        "top[()] = max(abs(x[b, m, n]) for b in range(B) for m in range(M) for n in range(N))",
        "both_layouts",
    ),
    "bias_backward": kernel_text(
        "dy: bf16[M, N]; x: bf16[M, N]",
        "dx: bf16[M, N]; dbias: f32[N]",
        "dx[m, n] = dy[m, n] if x[m, n] > 0 else 0; dbias[n] = sum(dx[m, n] for m in range(M))",
        "bias_backward",
    ),
    "rescaled": kernel_text(
        "step: f32[M, 256]",
        "+state: bf16[M, 256]; +scale: f32[M]",
        "new[m, i] = state[m, i] * scale[m] + step[m, i]; scale[m] = max(abs(new[m, i]) for i in range(256)) + 1;"
        "state[m, i] = new[m, i] / scale[m]",
        "rescaled",
    ),
    "pool": kernel_text(
        "x: bf16[B, L]",
        "y: bf16[B, L + 1]; z: f16[B, L + 1]",
        "y[b, i] = max(x[b, i + 3 * r - 4] if 0 <= i + 3 * r - 4 < L else -inf for r in range(4));"
        "z[b, i] = x[b, i + 1] - x[b, i - 1]",
        "pool",
    ),
    "taps_backward": kernel_text(
        "dy: f32[T, C]; x: f32[T, C]",
        "dw: f32[C, 3]",
        "dw[c, i] = sum(dy[t, c] * x[t + i - 2, c] for t in range(T))",
        "taps_backward",
    ),
    "weighted_norm": kernel_text(
        "x: bf16[M, N]; gain: f32[N]",
        "y: bf16[M, N]",
        "y[m, n] = x[m, n] * gain[n] - max(x[m, i] for i in range(N)) + n // 4",
        "weighted_norm",
    ),
    "classes": kernel_text(
        "x: bf16[B, T, C]",
        "weight: f32[B, T, C]; best: i64[B, T]",
        "weight[b, t, c] = softmax(x[b, t, c], over=c); best[b, t] = argmax(x[b, t, c] for c in range(C))",
        "classes",
    ),
    "reordered": kernel_text(
        "x: bf16[A, B, C, D]", "y: bf16[B, A, C, D]", "y[b, a, c, d] = x[a, b, c, d]", "reordered"
    ),
    "weighted": kernel_text("x: bf16[M, N]; gain: f32[N]", "y: f32[M, N]", "y[m, n] = x[m, n] * gain[n]", "weighted"),
    "spread": kernel_text(
        "x: f32[A, B, C]",
        "y: f32[B]",
        "mu[b] = mean(x[a, b, c] for a in range(A) for c in range(C));"
        "y[b] = mean((x[a, b, c] - mu[b]) ** 2 for a in range(A) for c in range(C))",
        "spread",
    ),
    "turned": kernel_text("x: bf16[A, B, C, D]", "y: bf16[C, D, A, B]", "y[c, d, a, b] = x[a, b, c, d]", "turned"),
    "short_sums": kernel_text(
        "x: bf16[A, B, C, D]",
        "y: f32[C, D]",
        "y[c, d] = sum(x[a, b, c, d] for a in range(A) for b in range(B))",
        "short_sums",
    ),
    "quotients": kernel_text(
        "x: i64[N]; D: size", "y: i64[N]; z: i64[N]", "y[n] = x[n] // D; z[n] = x[n] % D", "quotients"
    ),
    "labelled": kernel_text(
        "x: bf16[M, N]; label: i64[M]; scale: f32[M]",
        "y: bf16[M, N]",
        "y[m, n] = bf16(scale[m] * (softmax(x[m, n], over=n) - (1 if n == label[m] else 0)))",
        "labelled",
    ),
    "held": kernel_text(
        "x: bf16[M, N]; seed: u64",
        "kept: bf16[M, N]; y: bf16[M, N]",
        "kept[m, n] = tanh(x[m, n]) * (uniform(seed, m * N + n) > 0.1);"
        "y[m, n] = kept[m, n] * rsqrt(mean(kept[m, c] ** 2 for c in range(N)) + 1)",
        "held",
    ),
    "sandwich": kernel_text(
        "x: bf16[M, N]; gain: bf16[N]",
        "+stream: bf16[M, N]; y: bf16[M, N]",
        "stream[m, n] += x[m, n] * gain[n] * rsqrt(mean(x[m, c] ** 2 for c in range(N)) + 1);"
        "y[m, n] = stream[m, n] * rsqrt(mean(stream[m, c] ** 2 for c in range(N)) + 1)",
        "sandwich",
    ),
    "batch_statistics": kernel_text(
        "x: bf16[M, N]",
        "centre: f32[N]; spread: f32[N]",
        "centre[n] = mean(x[m, n] for m in range(M)); spread[n] = mean((x[m, n] - centre[n]) ** 2 for m in range(M))",
        "batch_statistics",
    ),
    "many_axes": kernel_text(
        "x: f32[A, B, C, D]; w: f32[D]", "y: f32[A, B, C, D]", "y[a, b, c, d] = x[a, b, c, d] * w[d]", "many_axes"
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


def test_the_leading_axes_of_a_map_are_taken_as_one():
    kernels, x = built(spec_of(*SPEC)), np.arange(192, dtype=np.float32).reshape(2, 3, 4, 8)
    np.testing.assert_array_equal(kernels.many_axes(x, x[0, 0, 0]), x * x[0, 0, 0])
    assert last_schedule(kernels).endswith("_flat_rows")


@on_both_targets
def test_a_label_picks_one_lane_or_none(target):
    x, labels = np.zeros((5, 64), "bfloat16"), np.array([0, 13, 63, 13 + 2**32, -(2**63)])
    y = built(spec_of(*SPEC), target).labelled(x, labels, np.ones(5, np.float32))
    assert np.argwhere(y < 0).tolist() == [[0, 0], [1, 13], [2, 63]]


def test_strided_reads_are_vectors():
    vectors = plans_of(spec_of(*SPEC))["strides"].variants[HOPPER][0].launched[0].vectors
    assert {tensor.name: width for tensor, width in vectors.items()} == {"x": 4, "z": 4, "y": 4}


def test_a_narrow_matrix_is_transposed_without_tiles():
    kernels = built(SPECS)
    for shape, is_tiled in (((200, 3), False), ((3, 200), False), ((48, 200), True)):
        x = np.arange(shape[0] * shape[1]).reshape(shape).astype("bfloat16")
        assert (kernels.transpose(x) == x.T).all()
        assert ("tiled" in last_schedule(kernels)) == is_tiled


def integers(*shape, dtype="bfloat16"):
    return np.random.default_rng(sum(shape)).integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("norm_backward", {"B": 4, "T": 4096, "N": 4096}),
        ("both_layouts", {"B": 2, "M": 8192, "N": 4096}),
        ("bias_backward", {"M": 16384, "N": 4096}),
        ("rescaled", {"M": 1 << 18}),
        ("taps_backward", {"T": 16384, "C": 4096}),
    ],
)
def test_a_large_call_moves_its_tensors_once(name, sizes):
    plan = plans_of(spec_of(*SPEC))[name]
    call, own_bytes = forecast_at(plan, **sizes)
    written_back = sum(bytes_of(t, sizes) for t in plan.programs[0].tensors.values() if t.role == "update")
    assert sum(launch.bytes for launch in call.launches) < 1.1 * (own_bytes + written_back)


def test_a_long_row_gives_its_mean_and_its_variance_in_one_pass():
    options = plans_of(spec_of(*SPEC))["spread"].variants[HOPPER][0].launched
    assert {len(option.passes) for option in options if "resident" not in option.name and "few" not in option.name} == {
        1
    }


def test_a_row_waits_for_memory_once_and_keeps_a_rounded_sum_in_place_of_its_terms():
    options = plans_of(spec_of(*SPEC))["sandwich"].variants[HOPPER][0].launched
    option = next(option for option in options if option.name == "reduce_resident_4x8")
    assert [[vector.tensor.name for vector in stage] for stage in option.cached] == [["x", "stream"], [], []]
    assert [len(stage) for stage in option.held] == [0, 1, 0]


@on_both_targets
@pytest.mark.parametrize(("shape", "schedule"), [((21, 16384), "columns"), ((20011, 5), "walked")])
def test_a_variance_down_columns_takes_whole_turns_and_a_ragged_one(shape, schedule, target):
    kernels, x = built(spec_of(*SPEC), target), integers(*shape)
    centre, spread = kernels.batch_statistics(x)
    assert schedule in last_schedule(kernels)
    np.testing.assert_allclose(centre, x.astype(np.float64).mean(0), atol=1e-5)
    np.testing.assert_allclose(spread, x.astype(np.float64).var(0), rtol=1e-4)


@on_both_targets
def test_teams_gather_the_columns_of_many_rows(target):
    kernels, dy, x = built(spec_of(*SPEC), target), integers(3, 1367, 1024), integers(3, 1367, 1024)[::-1].copy()
    dx, dgain, peak = kernels.norm_backward(dy, x, np.ones(1024, "bfloat16"))
    assert "and_columns" in last_schedule(kernels)
    dy, x = dy.astype(np.float64), x.astype(np.float64)
    scale = 1 / np.sqrt((x**2).mean(2, keepdims=True) + 1)
    np.testing.assert_allclose(dx.astype(np.float64), dy * scale, rtol=0.01)
    np.testing.assert_allclose(dgain, (dy * x * scale).sum((0, 1)), atol=0.01)
    assert (peak == dy.max((0, 1))).all()


@on_both_targets
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_any_order_of_axes_in_memory_is_walked(order, target):
    kernels, shape = built(spec_of(*SPEC), target), (37, 21, 339)
    x = integers(*(shape[axis] for axis in order), dtype=np.float32).transpose(np.argsort(order))
    np.testing.assert_allclose(kernels.spread(x), x.var((0, 2), np.float64), rtol=1e-5)
    assert "walked" in last_schedule(kernels)


def test_an_input_that_lies_across_its_result_is_turned_in_boxes_if_it_is_large():
    kernels, gain = built(spec_of(*SPEC)), np.ones(512, np.float32)
    for rows, schedule in ((1100, "boxes"), (9, "walked")):
        x = integers(512, rows).T
        wanted = x.astype(np.float32) - x.astype(np.float32).max(1, keepdims=True) + np.arange(512) // 4
        assert (kernels.weighted_norm(x, gain) == wanted.astype("bfloat16")).all()
        assert schedule in last_schedule(kernels)


@on_both_targets
@pytest.mark.parametrize("shape", [(16, 315), (315, 16), (1048, 39), (39, 1048), (136, 24)])
def test_a_box_moves_vectors_on_whichever_side_is_aligned(shape, target):
    kernels, x = built(SPECS, target), integers(*shape)
    assert (kernels.transpose(x) == x.T).all()
    assert last_schedule(kernels) == "map_in_boxes"


@on_both_targets
@pytest.mark.parametrize("order", list(itertools.permutations(range(4))))
def test_axes_that_follow_each_other_are_walked_as_one(order, target):
    kernels, shape = built(spec_of(*SPEC), target), (3, 8, 5, 24)
    x = integers(*(shape[axis] for axis in order)).transpose(np.argsort(order))
    assert (kernels.turned(x) == x.transpose(2, 3, 0, 1)).all()
    assert (kernels.short_sums(x) == x.astype(np.float32).sum((0, 1))).all()


@on_both_targets
@pytest.mark.parametrize(("shape", "schedule"), [((3, 2, 7, 4803), "few_x1"), ((1, 9, 8, 4104), "few_x4")])
def test_a_thread_takes_several_short_sums_whole(shape, schedule, target):
    kernels, x = built(spec_of(*SPEC), target), integers(*shape)
    assert (kernels.short_sums(x) == x.astype(np.float32).sum((0, 1))).all()
    assert schedule in last_schedule(kernels)


@on_both_targets
@pytest.mark.parametrize("classes", [1, 3, 5])
def test_a_thread_takes_several_short_rows_whole(classes, target):
    kernels, x = built(spec_of(*SPEC), target), integers(11, 3001, classes)
    weights, best = kernels.classes(x)
    exponentials = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(weights, exponentials / exponentials.sum(2, keepdims=True), rtol=1e-5)
    assert (best == x.astype(np.float32).argmax(2)).all()
    assert last_schedule(kernels) == "reduce_few_x1"


@on_both_targets
@pytest.mark.parametrize("order", [(1, 0, 2), (2, 1, 0), (0, 2, 1)])
def test_short_rows_of_a_view_reach_results_in_another_order(order, target):
    kernels, shape = built(spec_of(*SPEC), target), (331, 401, 2)
    x = integers(*(shape[axis] for axis in order)).transpose(np.argsort(order))
    weights, best = kernels.classes(x)
    assert last_schedule(kernels) == "reduce_few_x1"
    for got, wanted in zip((weights, best), kernels.classes(np.ascontiguousarray(x)), strict=True):
        np.testing.assert_array_equal(got, wanted)


@on_both_targets
def test_odd_rows_that_change_their_order_are_stored_in_vectors(target):
    kernels, x = built(spec_of(*SPEC), target), integers(3, 5, 7, 43)
    assert (kernels.reordered(x) == x.transpose(1, 0, 2, 3)).all()
    assert "ragged" in last_schedule(kernels)
    spread = integers(3, 5, 7, 86)[..., ::2]
    assert (kernels.reordered(spread) == spread.transpose(1, 0, 2, 3)).all()
    assert ("ragged" in last_schedule(kernels)) == (target == "cuda")  # NumPy's arrays reach a GPU as dense copies


def test_a_weight_along_a_short_odd_axis_leaves_the_vectors():
    kernels, x, gain = built(spec_of(*SPEC)), integers(64, 13), np.arange(13, dtype=np.float32)
    assert (kernels.weighted(x, gain) == x.astype(np.float32) * gain).all()
    assert last_schedule(kernels).endswith("as_one_run")


def test_a_short_axis_is_dealt_out_only_if_its_lines_lie_close():
    kernels = built(SPECS)
    for x, is_close in ((integers(64, 4), True), (integers(64, 40)[:, :4], False)):
        assert (kernels.transpose(x) == x.T).all()
        assert ("deinterleaving" in last_schedule(kernels)) == is_close


def test_a_weight_does_not_keep_odd_rows_from_vectors():
    kernels = built(spec_of(*SPEC))
    kernels.weighted_norm(integers(3, 1001), np.ones(1001, np.float32))
    assert last_schedule(kernels).endswith("_skewed")


@on_both_targets
@pytest.mark.parametrize(("length", "schedule"), [(600, "map_x8_ragged"), (301, "map_x8_ragged_reads")])
def test_a_window_stores_vectors_into_rows_of_any_length(length, schedule, target):
    kernels, x = built(spec_of(*SPEC), target), integers(9, length)
    _, z = kernels.pool(x)
    assert last_schedule(kernels) == schedule
    padded = np.pad(x.astype(np.float16), ((0, 0), (1, 2)))
    assert (z == padded[:, 2:] - padded[:, :-2]).all()


@on_both_targets
@pytest.mark.parametrize("divisor", [0, 1, 7, 1 << 32, (1 << 62) + 1, (1 << 63) - 1])
def test_a_prepared_division_is_exact(divisor, target):
    x = np.array([0, 1, -1, 6, 7, -7, -8, (1 << 62) + 1, (1 << 63) - 1, -(1 << 63)], np.int64)
    y, z = built(spec_of(*SPEC), target).quotients(x, D=divisor)
    assert list(zip(y.tolist(), z.tolist(), strict=True)) == [
        divmod(n, divisor) if divisor else (0, 0) for n in x.tolist()
    ]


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
