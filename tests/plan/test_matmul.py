import ml_dtypes
import numpy as np
import pytest
from kernloom.build.loading import library_of
from kernloom.tools.cases import Case
from support import (
    SPECS,
    TESTS,
    assert_passes,
    assert_right,
    built,
    fault_in,
    kernel_names,
    kernel_text,
    launches,
    on_both_targets,
    plans_of,
    root_of,
    spec_of,
)

PRODUCTS = TESTS / "specs/products.yaml"
SEVERAL_LAUNCHES = {
    "dequantised": ["map", "matmul"],
    "normalised": ["reduce", "matmul"],
    "gathered_experts": ["map", "matmul"],
    "two_layers": ["matmul", "matmul"],
    "best_logit": ["matmul", "reduce"],
}
DOT = "y[m, n] = sum(x[m, k] * w[n, k] for k in range(K))"


@on_both_targets
@pytest.mark.parametrize("name", kernel_names(PRODUCTS))
@pytest.mark.thorough
def test_other_forms_are_right(name, target):
    assert_passes(PRODUCTS, name, target, built_ins=False)


def test_other_forms_reach_the_tensor_cores():
    for name, plan in plans_of(PRODUCTS).items():
        assert launches(plan) == SEVERAL_LAUNCHES.get(name, ["matmul"]), name
        causes = ["is stored first" in notice.text for notice in plan.notices]
        assert causes == [True] * (name == "gathered_experts"), name


def test_a_product_that_misses_the_tensor_cores_says_why():
    plan = plans_of(spec_of(kernel_text("x: f32[M, K]; w: f32[N, K]", "y: f32[M, N]", DOT)))["k"]
    assert "misses the tensor cores" in plan.notices[0].text
    assert "tf32" in plan.notices[0].text


@pytest.mark.parametrize(
    ("schedule", "words"),
    [
        ("{tile: [256, 256, 64]}", "registers"),
        ("{tile: [100, 128, 64]}", "100"),
        ("{tile: [128, 128]}", "[m, n, k]"),
        ("{tile: [128, 256, 64], stages: 5}", "`stages: 4` fits"),
        ("{stages: 1}", "at least 2"),
        ("{cluster: [4, 4]}", "at most 8"),
        ("{split_k: 2, cluster: [2, 1]}", "split_k"),
        ("{tile: [128, 256, 64], stages: 2, split_k: 8}", "use more stages"),
        ("{vector: 4}", "no meaning"),
        ("{tensor_maps: {z: {box: [8, 8]}}}", "`z`"),
        ("{tensor_maps: {x: {box: [128, 32], swizzle: 128B}}}", "as wide as its swizzle"),
        ("{tile: [128, 128, 64], tensor_maps: {x: {box: [96, 64]}}}", "divide"),
        ("{fast_accumulation: true}", "fp8"),
    ],
)
def test_a_schedule_is_refused_with_its_rule(schedule, words):
    spec = spec_of(kernel_text("x: bf16[M, K]; w: bf16[N, K]", "y: bf16[M, N]", DOT, schedule=schedule))
    assert words in str(fault_in(spec))


@on_both_targets
def test_every_tile_is_written_when_a_strip_is_partial(target):
    x, w = np.ones((17 * 128, 8), ml_dtypes.bfloat16), np.ones((9 * 256, 8), ml_dtypes.bfloat16)
    y = built(SPECS, target).linear_residual(x, w, np.zeros((len(x), len(w)), x.dtype))
    assert (y == 8).all()


@on_both_targets
@pytest.mark.parametrize("columns", [64, 5 * 64, 45 * 64])
def test_groups_may_end_anywhere_in_a_tile(columns, target):
    compute = "y[m, n] = sum(x[m, k] * w[segment(ends, m), n, k] for k in range(K))"
    schedule = "[{when: N < 1000, tile: [128, 64, 64], cluster: [1, 2]}, {tile: [128, 64, 64], defer: true}]"
    spec = spec_of(
        kernel_text("x: f16[M, K]; w: f16[E, N, K]; ends: i32[E]", "y: f32[M, N]", compute, schedule=schedule)
    )
    counts, rng = (1, 64, 0, 65, 128, 129, 192, 193, 300), np.random.default_rng(0)
    x, w = (rng.integers(-4, 5, shape).astype(np.float16) for shape in ((sum(counts), 72), (len(counts), columns, 72)))
    ends = np.cumsum(counts, dtype=np.int32)
    y = built(spec, target, built_ins=False).k(x, w, ends, y=np.full((len(x), columns), np.nan, np.float32))
    wanted = [rows @ matrix.T for rows, matrix in zip(np.split(x.astype(np.float32), ends), w, strict=False)]
    assert (y == np.concatenate(wanted)).all()


@on_both_targets
@pytest.mark.parametrize(("rows", "columns"), [(1, 8), (130, 72), (200, 136), (640, 520)])
def test_split_sums_meet_whatever_the_count_of_tiles(rows, columns, target):
    splits = ", ".join(f"{{when: K == {72 * parts}, tile: [128, 64, 64], split_k: {parts}}}" for parts in (2, 3, 8))
    spec = spec_of(kernel_text("x: f16[M, K]; w: f16[N, K]", "y: f32[M, N]", DOT, schedule=f"[{splits}]"))
    kernel, rng = built(spec, target, built_ins=False).k, np.random.default_rng(0)
    for parts in (2, 3, 8):
        x, w = (rng.integers(-4, 5, (count, 72 * parts)).astype(np.float16) for count in (rows, columns))
        y = kernel(x, w, y=np.full((rows, columns), np.nan, np.float32))
        assert (y == x.astype(np.float32) @ w.astype(np.float32).T).all()


def test_a_schedule_for_every_size_leaves_one_tiling_to_fall_back_on():
    def built_in_tilings(schedule):
        spec = spec_of(kernel_text("x: bf16[M, K]; w: bf16[N, K]", "y: bf16[M, N]", DOT, schedule=schedule))
        (variants,) = plans_of(spec)["k"].variants.values()
        return sum(option.schedule is None for option in variants[0].launched)

    assert built_in_tilings("{tile: [64, 64, 64]}") == 1
    assert built_in_tilings("{when: M < 64, tile: [64, 64, 64]}") > 10


@pytest.mark.parametrize(("total", "is_chained"), [("s[m, n] + t[m, n]", True), ("s[m, n] + t[m, n] + s[m, n]", False)])
def test_sums_share_their_registers_only_if_each_is_added_once(total, is_chained):
    sums = "s[m, n] = sum(a[k, m] * x[k, n] for k in range(K)); t[m, n] = sum(b[k, m] * z[k, n] for k in range(K))"
    inputs = "a: bf16[K, M]; b: bf16[K, M]; x: bf16[K, N]; z: bf16[K, N]"
    options = root_of(
        plans_of(spec_of(kernel_text(inputs, "y: f32[M, N]", f"{sums}; y[m, n] = {total}")))["k"]
    ).all_options()
    assert {option.problem.is_chained for option in options if option.family == "matmul"} == {is_chained}


@on_both_targets
def test_sums_that_share_their_right_operand_run_as_one(target):
    compute = "s[m, n] = sum(a[k, m] * x[k, n] for k in range(K)); t[m, n] = sum(b[k, m] * x[k, n] for k in range(K))"
    path = spec_of(kernel_text("a: bf16[K, M]; b: bf16[K, M]; x: bf16[K, N]", "s: bf16[M, N]; t: f32[M, N]", compute))
    plan = plans_of(path)["k"]
    (variant,) = next(iter(plan.variants.values()))
    assert len(variant.launched[0].phases) == 1
    kernel = library_of(built(path, target)).kernels["k"]
    assert_right(plan, kernel, Case({"K": 72, "M": 136, "N": 200}, "dense", variant.launched[0]))
