"""The products that inference runs: narrow weights, experts' own rows, and epilogues that reduce or scatter."""

import ml_dtypes
import numpy as np
import pytest
from kernloom.build.loading import library_of
from kernloom.build.reports import usage_of, warnings_in
from kernloom.hardware.architectures import HOPPER
from kernloom.tools.cases import Case
from support import (
    SPECS,
    TESTS,
    assert_passes,
    assert_right,
    built,
    built_folder,
    forecast_at,
    kernel_names,
    kernel_text,
    last_schedule,
    launches,
    on_both_targets,
    plans_of,
    root_of,
    scratch_of,
    spec_of,
)

QUANTISED, EXPERTS, EPILOGUES = (TESTS / f"specs/{name}.yaml" for name in ("quantised", "experts", "epilogues"))
GATHERS, GROUPS = TESTS / "specs/gathers.yaml", TESTS / "specs/groups.yaml"
BF16 = ml_dtypes.bfloat16
DEQUANTISED = (
    "x: bf16[M, K]; w: i8[N, K]; scale: f32[N]",
    "y: f32[M, N]",
    "y[m, n] = sum(x[m, k] * bf16(w[n, k] * scale[n]) for k in range(K))",
)
LOGITS = "logit[m, v] = sum(x[m, c] * w[v, c] for c in range(C))"


def every_kernel(*specs):
    return [pytest.param(spec, name, id=name) for spec in specs for name in kernel_names(spec)]


@on_both_targets
@pytest.mark.parametrize(("spec", "name"), every_kernel(QUANTISED, EXPERTS, EPILOGUES, GATHERS, GROUPS))
@pytest.mark.thorough
def test_each_form_is_right(spec, name, target):
    assert_passes(spec, name, target, built_ins=False)


@pytest.mark.parametrize(("spec", "name"), every_kernel(EXPERTS, EPILOGUES) + every_kernel(GATHERS)[::3])
@pytest.mark.thorough
def test_each_form_is_right_on_warps(spec, name):
    lines = [line for line in spec.read_text().splitlines(keepends=True) if "schedule:" not in line]
    assert_passes(spec_of("".join(lines[3:])), name, "sim", "sm_80")


@pytest.mark.thorough
def test_limits_and_epilogues_spill_only_where_it_is_hidden():
    for spec in (EXPERTS, EPILOGUES):
        logs = built_folder(spec, "cuda", built_ins=False).glob(".build/kernels/*.log")
        report = "".join(log.read_text() for log in logs)
        products = {name: used for name, used in usage_of(report).items() if "wgmma" in name}
        assert products
        assert [warning for warning in warnings_in(report, spec.name) if "wgmma" in warning] == []
        # That one spills by choice, in an epilogue that the other warpgroup's products hide.
        spilling = [name for name, used in products.items() if used.spilled_bytes]
        assert [name for name in spilling if "_pingpong_cluster" not in name] == []


def test_narrow_operands_are_never_stored():
    for name, plan in plans_of(QUANTISED).items():
        shortcut = root_of(plan).options[0]
        steps = shortcut.prelude or [root_of(plan)]
        assert [(step.family, step.scratch) for step in steps] == [("matmul", [])], name
        assert all(option.problem.is_converted for option in steps[0].options), name


@on_both_targets
def test_a_call_with_many_rows_expands_its_weights_once(target):
    kernels, rng = built(SPECS, target), np.random.default_rng(0)
    levels, zero = rng.integers(0, 16, (24, 256), np.uint8), rng.integers(0, 16, (24, 2), np.uint8)
    scale = (2.0 ** rng.integers(-2, 2, (24, 2))).astype(BF16)
    weight = (levels - zero.repeat(128, 1).astype(float)) * scale.repeat(128, 1).astype(float)
    for rows, launch_count in ((3, 1), (513, 2)):
        x = rng.integers(-2, 3, (rows, 256))
        y = kernels.linear_int4(x.astype(BF16), levels[:, ::2] | levels[:, 1::2] << 4, scale, zero)
        assert (y == (x @ weight.T).astype(BF16)).all()
        assert len(last_schedule(kernels).split(", ")) == launch_count


def test_a_schedule_keeps_the_calls_that_it_claims():
    def conditions(schedule):
        root = root_of(plans_of(spec_of(kernel_text(*DEQUANTISED, schedule=schedule)))["k"])
        return [len(option.prelude) for option in root.options]

    assert conditions("{tile: [128, 128, 64]}") == [2]
    assert conditions("{when: M == 64, tile: [128, 128, 64]}") == [1, 2]


def test_a_schedule_for_the_launch_after_a_product_keeps_that_launch():
    scatter = "y[token[m], n] += sum(x[m, k] * w[n, k] for k in range(K))"
    parts = ("x: f16[M, K]; w: f16[N, K]; token: i32[M]", "+y: f32[T, N]", scatter)
    assert launches(plans_of(spec_of(kernel_text(*parts)))["k"]) == ["matmul"]
    assert launches(plans_of(spec_of(kernel_text(*parts, schedule="{vector: 4}")))["k"]) == ["matmul", "map"]


def test_a_reduced_product_leaves_one_value_for_each_block_of_columns():
    plan = plans_of(EPILOGUES)["log_probability"]
    assert launches(plan) == ["matmul", "reduce"]
    assert [tensor.partition("[")[2] for tensor in scratch_of(plan)] == ["(V + 63) // 64, M]"] * 3


def test_a_product_that_is_needed_again_is_stored_whole():
    compute = f"{LOGITS}; y[m, v] = softmax(logit[m, v], over=v)"
    plan = plans_of(spec_of(kernel_text("x: f16[M, C]; w: f16[V, C]", "y: f32[M, V]", compute)))["k"]
    assert [tensor.partition("[")[2] for tensor in scratch_of(plan)] == ["M, V]"]


def parts_of(plan):
    return {type(part).__name__ for option in plan.variants[HOPPER][0].launched for part in option.feeds_and_sinks}


def test_levels_are_converted_in_pairs_only_where_that_is_exact():
    paired = {name for name, plan in plans_of(QUANTISED).items() if "PairedTile" in parts_of(plan)}
    assert paired == {
        "zero_points",
        "packed_in_words",
        "gated_experts",
        "scale_and_minimum",
        "two_in_a_byte",
        "exponents",
    }


@on_both_targets
def test_every_level_and_zero_point_gives_the_weight_of_the_spec(target):
    levels, zero = np.tile(np.arange(16, dtype=np.uint8), (256, 8)), np.arange(256, dtype=np.uint8)[:, None]
    scale = np.random.default_rng(0).standard_normal((256, 1)).astype(BF16)
    y = built(SPECS, target).linear_int4(
        np.eye(16, 128, dtype=BF16), levels[:, ::2] | levels[:, 1::2] << 4, scale, zero
    )
    assert (((levels[:, :16] - zero.astype(np.float32)) * scale.astype(np.float32)).astype(BF16) == y.T).all()


def test_gathered_rows_are_never_copied():
    for name, plan in plans_of(GATHERS).items():
        assert (launches(plan), "GatheredForWarpgroups" in parts_of(plan)) == (["matmul"], True), name


def test_small_groups_of_columns_are_reduced_in_one_launch():
    plans = plans_of(GROUPS)
    for name in ("quantised_result", "normed_heads", "router"):
        assert (launches(plans[name]), scratch_of(plans[name])) == (["matmul"], []), name
    for groups_of, families in ((16, ["matmul"]), (256, ["matmul"]), (24, ["matmul", "reduce"])):
        call, _ = forecast_at(plans["group_norm"], M=1 << 16, N=2 * groups_of, K=512)
        assert [launch.family for launch in call.launches] == families


@on_both_targets
@pytest.mark.parametrize(("name", "size"), [("group_norm", "N"), ("over_heads", "H")])
@pytest.mark.thorough
def test_each_size_of_group_is_right(name, size, target):
    plan, kernel = plans_of(GROUPS)[name], library_of(built(GROUPS, target, built_ins=False)).kernels[name]
    options = root_of(plan).options[0].prelude[0].options
    assert len(options) == 11
    for option in options:
        count = option.problem.reduced_size.integer
        sizes = {"M": 150, "K": 72, "N": 2 * count} if size == "N" else {"S": 5, "L": 150, "H": count}
        assert_right(plan, kernel, Case(sizes, "padded", option))
        assert kernel.library.last_schedule() == option.name


@pytest.mark.parametrize(
    "reader",
    [
        "y[m, n] = h[m, n] - top[m, (n + 1) // 16]",
        "y[m, n] = h[m, n + 1] - top[m, n // 16]",
        "y[m, n] = h[m, n] - top[m - 1, n // 16]",
        "y[m, n] = h[m, n] - top[m, n // 32]",
    ],
)
def test_another_element_or_group_is_read_from_memory(reader):
    product = "h[m, n] = sum(x[m, k] * w[n, k] for k in range(K))"
    compute = f"{product}; top[m, g] = max(h[m, 16 * g + e] for e in range(16)); {reader}"
    text = kernel_text("x: f16[M, K]; w: f16[16 * G, K]", "y: f32[M, 16 * G]", compute, locals="{top: 'f32[M, G]'}")
    assert len(launches(plans_of(spec_of(text))["k"])) > 1


def test_a_batch_norm_takes_its_statistics_in_the_epilogue():
    assert launches(plans_of(EPILOGUES)["batch_norm"]) == ["matmul", "reduce", "map"]


@on_both_targets
def test_rows_are_added_to_a_large_tensor_in_passes(target):
    plan = plans_of(EPILOGUES)["weighted_rows"]
    kernel = library_of(built(EPILOGUES, target, built_ins=False)).kernels["weighted_rows"]
    assert_right(plan, kernel, Case({"M": 300, "F": 16, "E": 3, "C": 300, "T": 9000}, "dense", None))


@on_both_targets
@pytest.mark.parametrize(
    ("sizes", "mark"),
    [({"B": 1, "M": 9, "N": 20, "K": 40000}, "_slices"), ({"B": 520, "M": 7, "N": 9, "K": 40}, "mma_32x32x32")],
)
def test_awkward_shapes_are_right(sizes, mark, target):
    plan, kernel = plans_of(SPECS)["batched_matmul"], library_of(built(SPECS, target)).kernels["batched_matmul"]
    assert mark in forecast_at(plan, **sizes)[0].launches[-1].schedule
    for option in (each for each in plan.variants[HOPPER][0].launched if mark in each.name):
        assert_right(plan, kernel, Case(sizes, "strided", option))


def test_sums_between_limits_and_scatters_reach_the_tensor_cores():
    plans = plans_of(EXPERTS) | plans_of(EPILOGUES)
    for name in ("by_segment", "by_length", "weighted_rows", "into_a_cache"):
        assert (launches(plans[name]), plans[name].notices) == (["matmul"], ()), name
    assert launches(plans["by_range"]) == ["map", "matmul"]


@on_both_targets
def test_an_expert_sees_nothing_of_its_neighbours_rows(target):
    compute = "dw[e, n, k] = sum(dy[m, n] * x[m, k] * gain[e] for m in range(ends[e - 1], ends[e]))"
    inputs = "dy: f16[M, N]; x: f16[M, K]; gain: f32[E]; ends: i32[E]"
    spec = spec_of(kernel_text(inputs, "dw: f32[E, N, K]", compute, schedule="{tile: [128, 64, 64]}"))
    dy, x = np.ones((200, 16), np.float16), np.ones((200, 24), np.float16)
    dy[3], x[134] = np.nan, np.inf
    gain, ends = np.array([1, np.inf, 2, 1], np.float32), np.array([5, 5, 134, 200], np.int32)
    dw = built(spec, target, built_ins=False).k(dy, x, gain, ends)
    np.testing.assert_array_equal(dw, np.broadcast_to(np.array([np.nan, 0, 258, np.inf])[:, None, None], dw.shape))


@on_both_targets
def test_the_layer_of_experts_is_numpys(target):
    rng, (tokens, width, hidden, experts) = np.random.default_rng(0), (9, 32, 24, 5)
    x, logit = rng.standard_normal((tokens, width)).astype(BF16), rng.standard_normal((tokens, experts), np.float32)
    gate, up = (rng.standard_normal((2, experts, hidden, width)) / 6).astype(BF16)
    down = (rng.standard_normal((experts, width, hidden)) / 5).astype(BF16)
    residual, wanted = np.ones((2, tokens, width), np.float32)
    for token, row in enumerate(x.astype(float)):
        chosen = np.argsort(-logit[token])[:2]
        for expert, weight in zip(
            chosen, np.exp(logit[token, chosen]) / np.exp(logit[token, chosen]).sum(), strict=True
        ):
            gated, linear = gate[expert].astype(float) @ row, up[expert].astype(float) @ row
            wanted[token] += weight * down[expert].astype(float) @ (gated / (1 + np.exp(-gated)) * linear)
    built(SPECS, target).mixture_of_experts(x, logit, gate, up, down, residual, A=2)
    np.testing.assert_allclose(residual, wanted, atol=0.01)
