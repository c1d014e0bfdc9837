"""The kernels that `backward` adds."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from kernloom.language.builtins import BUILTINS, FUNCTIONS
from kernloom.language.kinds import Op
from kernloom.tools.cases import CasePicker
from kernloom.tools.check import ON_THE_SIMULATOR, gradient_fault
from ml_dtypes import bfloat16
from support import (
    TESTS,
    assert_passes,
    built,
    built_folder,
    fault_in,
    kernel_names,
    kernel_text,
    kernloom,
    launches,
    on_both_targets,
    plans_of,
    run,
    scratch_of,
    spec_of,
)

SPEC = TESTS / "specs/gradients.yaml"


def backward_of(inputs, outputs, compute, **more):
    floats = [entry.split(":")[0].strip() for entry in inputs.split(";") if "f" in entry.split(":")[1] and "[" in entry]
    return plans_of(spec_of(kernel_text(inputs, outputs, compute, backward=floats, **more)))["k_backward"]


def fault_of(plan):
    (variant,) = next(iter(plan.variants.values()))
    return gradient_fault(plan, CasePicker(plan.signature, variant, np.random.default_rng(0), ON_THE_SIMULATOR))


def scatters(plan):
    return bool(plan.programs[0].accumulators)


@on_both_targets
@pytest.mark.parametrize(
    "name", [name for name in kernel_names(SPEC) if name.endswith("_backward")] + ["gated_forward"]
)
def test_every_schedule_is_right(name, target):
    assert_passes(SPEC, name, target)


@pytest.mark.thorough
def test_nvcc_compiles_them():
    assert (built_folder(SPEC, "cuda") / "lib/libkernels.so").exists()


OPERANDS = ["x[n] / 2", "z[n]", "z[n] + 0.5"]
CALLS = [
    f"{name}({', '.join(OPERANDS[: row.arity])})"
    for name, row in FUNCTIONS.items()
    if row.operands != "integer" and name != "erfinv"
]


@pytest.mark.parametrize(
    "value",
    [
        *CALLS,
        "erfinv(tanh(x[n]))",
        "x[n] / z[n] - -x[n]",
        "abs(x[n]) ** z[n]",
        "x[n] % z[n] + x[n] // z[n]",
        "bf16(x[n])",
    ],
)
def test_each_built_in_has_its_slope(value):
    assert fault_of(backward_of("x: f64[N]; z: f64[N]", "y: f64[N]", f"y[n] = {value}")) is None


def test_a_wrong_slope_is_found(monkeypatch):
    monkeypatch.setitem(BUILTINS, Op.TANH, replace(BUILTINS[Op.TANH], slopes=("1 - 0.99 * y * y",)))
    assert "d_x gives a slope of" in fault_of(backward_of("x: f32[N]", "y: f32[N]", "y[n] = tanh(x[n])"))


@pytest.mark.parametrize(
    "value",
    [
        "x[m, n] * w[n] + x[m, 0]",
        "x[m - 1, 2 * n + 1] * x[M - 1 - m, n // 3] + w[n % 2]",
        "sum(x[m, 2 * n + u - 1] * w[u + 0] for u in range(3))",
        "sum((x[m, (n + 1 - u) // 2] if (n + 1 - u) % 2 == 0 else 0) * w[u + 0] for u in range(3))",
        "max(x[m + u, 2 * n + v] for u in range(3) for v in range(2))",
        "x[m, n] - mean(x[i, j] for i in range(M) for j in range(N)) * min(w[j] for j in range(N))",
        "prod(x[m, j] if j != n else 0 * w[j] for j in range(N)) + prod(w[j] for j in range(N))",
        "softmax(x[m, n] if n <= m else -inf, over=n) + log_softmax(x[m, n] * w[n], over=(m, n))",
        "logsumexp(x[m, j] for j in range(N)) - x[m, ids[m]]",
        "x[m, n] * w[segment(ids, m)]",
        "cumsum(x[m, n], over=m, exclusive=True) * cumprod(x[m, n], over=n, reverse=True)",
        "cummax(x[m, n], over=n) + logcumsumexp(x[m, n] * w[n], over=m, reverse=True)",
        "cumprod(x[m, n], over=n, exclusive=True) + tanh(cummin(x[m, n], over=m, reverse=True, exclusive=True))",
        "mean(x[m, p] * w[n] for p in range(n + 1)) + logsumexp(x[m, p] for p in range(1 + ids[m] % 3))",
        "tanh(x[m, n] + sum(w[j] * w[n] * y[m - 1, j] for j in range(N)))",
        "x[m, n] * (y[m, n + 1] if n < N - 1 else w[0]) + y[m - 1, n + 1]",
        "x[m, n] + logsumexp(y[m - 1, j] * w[n] for j in range(N)) + softmax(y[m - 1, n], over=n)",
        "x[m, n] + cummax(y[m - 1, n] * w[n], over=n) + y[m - 1, ids[m]]",
    ],
)
def test_what_can_be_solved_for_is_read_and_not_scattered(value):
    plan = backward_of("x: f64[M, N]; w: f64[N]; ids: i32[M]", "y: f64[M, N]", f"y[m, n] = {value}")
    assert fault_of(plan) is None
    assert not scatters(plan)


@pytest.mark.parametrize(
    "value",
    [
        "x[ids[m], n] * w[(n + m) % N]",
        "sort(x[m, n] * w[n], over=n, descending=True)",
        "sum(tanh(sum(x[p, j] * w[j] for j in range(N))) * x[p, n] for p in range(m - 2, ids[m]))",
    ],
)
def test_other_gathers_are_scattered(value):
    plan = backward_of("x: f64[M, N]; w: f64[N]; ids: i32[M]", "y: f64[M, N]", f"y[m, n] = {value}")
    assert fault_of(plan) is None
    assert scatters(plan)


def test_the_gradients_of_a_product_stay_on_the_tensor_cores():
    compute = "y[m, n] = silu(sum(x[m, k] * w[n, k] for k in range(K)))"
    plan = backward_of("x: bf16[M, K]; w: bf16[N, K]", "y: bf16[M, N]", compute)
    assert (launches(plan), plan.notices, fault_of(plan)) == (["map", "matmul", "matmul"], (), None)


def test_the_gradients_of_a_convolution_are_convolutions():
    compute = "y[b, i, o] = relu(sum(x[b, 2 * i + r - 1, c] * w[o, r, c] for r in range(3) for c in range(C)))"
    plan = backward_of("x: bf16[B, 2 * L, C]; w: bf16[O, 3, C]", "y: bf16[B, L, O]", compute)
    assert launches(plan).count("convolution") == 2
    assert fault_of(plan) is None


def test_grouped_heads_are_summed():
    plan = backward_of(
        "q: bf16[H, S, 16]; k: bf16[G, S, 16]",
        "o: bf16[H, S, 16]",
        "s[h, i, j] = sum(q[h, i, d] * k[h // (H // G), j, d] for d in range(16)) if j <= i else -inf;"
        "o[h, i, d] = sum(softmax(s[h, i, j], over=j) * k[h // (H // G), j, d] for j in range(S))",
        requires=["H % G == 0"],
    )
    assert fault_of(plan) is None
    assert not scatters(plan)


@on_both_targets
def test_ties_kinks_and_branches_that_are_not_taken(target):
    module, ones = built(SPEC, target), np.ones(5, np.float32)
    x, z = np.float32([-1, 0, 4, 4, 1]), np.float32([-1, 0, 4, 5, -2])
    known = (x, z, *module.edges_forward(x, z))
    assert module.edges_backward(*known, d_root=ones)[0].tolist() == [0, 0, 0.25, 0.25, 0.5]
    assert module.edges_backward(*known, d_top=np.array(3, np.float32))[0].tolist() == [0, 0, 3, 0, 0]
    assert np.stack(module.edges_backward(*known, d_larger=ones)).tolist() == [[1, 1, 1, 0, 1], [0, 0, 0, 1, 0]]
    assert module.edges_backward(*known, d_kinks=ones)[1].tolist() == [-1, 0, 2, 2, -1]


@on_both_targets
def test_scattered_gradients_are_summed_in_f32(target):
    module, count = built(SPEC, target), 1000
    inputs = np.ones((2, 4), bfloat16), np.int32([0, count]), np.ones(count, np.int32), np.ones(count, np.float32)
    seeds = np.full((1, 4), 0.024, np.float32), np.ones((count, 4), bfloat16)
    d_table, _ = module.lookups_backward(*inputs, *module.lookups_forward(*inputs), *seeds)
    assert d_table.astype(float).tolist() == [[0] * 4, [1024] * 4]


def test_c_may_leave_out_gradients(tmp_path):
    folder, source = built_folder(SPEC), tmp_path / "train.cpp"
    source.write_text("""
        #include <kernels.hpp>
        #include <cstdio>
        int main() {
          const int64_t shape[] = {2, 1}, none[] = {0};
          float data[][2] = {{0, 0}, {1, 2}, {}, {1, 1}, {}};
          kernloom_tensor t[5], saved = kernloom_dense(nullptr, KERNLOOM_U8, 1, none);
          for (int i = 0; i < 5; ++i) t[i] = kernloom_dense(data[i], KERNLOOM_F32, 2, shape);
          saved.shape[0] = kernels_gated_saved_bytes(&t[0], &t[1], &t[2], nullptr);
          kernels::check(kernels_gated_forward(&t[0], &t[1], &t[2], &saved, nullptr));
          kernels::check(kernels_gated_backward(&t[0], &t[1], &t[2], &saved, &t[3], nullptr, &t[4], nullptr));
          printf("%g %g %g", data[2][1], data[4][0], data[4][1]);
        }
    """)
    library = folder / "lib"
    flags = ["-I", folder / "include", "-L", library, "-lkernels", f"-Wl,-rpath,{library}"]
    run("g++", "-std=c++17", source, *flags, "-o", tmp_path / "train")
    assert run(tmp_path / "train") == "2.5 1.5 1"


def saved_by(plan):
    return [(tensor.dtype.name, tensor.rank) for tensor in plan.programs[0].saved]


def test_a_norm_saves_its_statistic():
    compute = "y[m, n] = x[m, n] * rsqrt(mean(x[m, c] ** 2 for c in range(N)) + 1e-6)"
    assert saved_by(backward_of("x: bf16[M, N]", "y: bf16[M, N]", compute)) == [("f32", 1)]


def test_what_is_saved_is_no_argument_that_could_share_an_inputs_memory():
    compute = "y[m, n] = softmax(x[m, n], over=m) + bias[n]"
    plans = plans_of(spec_of(kernel_text("x: f32[M, N]; bias: f32[N]", "y: f32[M, N]", compute, backward="[x]")))
    (variant,) = next(iter(plans["k_forward"].variants.values()))
    assert variant.program.tensors["bias"].shape in [tensor.shape for tensor in variant.program.saved]
    assert {alias.output for alias in variant.aliases} <= {"y"}


def test_a_cross_entropy_holds_its_logits_in_16_bits():
    plans = plans_of(TESTS.parent / "examples/training/model.yaml")
    assert saved_by(plans["loss_backward"]) == [("bf16", 2)]
    assert [each for each in scratch_of(plans["loss_backward"]) if "M, V" in each] == ["bf16[M, V]"]


def test_a_short_product_is_computed_again():
    compute = "y[m, n] = tanh(sum(x[m, k] * w[n, k] for k in range(32)))"
    assert saved_by(backward_of("x: bf16[M, 32]; w: bf16[N, 32]", "y: bf16[M, N]", compute)) == []


def test_a_layer_stores_no_product_both_rounded_and_whole():
    plan = plans_of(TESTS.parent / "examples/llama/training.yaml")["attention_layer_forward"]
    assert sorted(saved_by(plan)) == [*[("bf16", 3)] * 4, ("f32", 1), ("f32", 2)]
    assert [each for each in scratch_of(plan) if "f32" in each] == []


@pytest.mark.thorough
@on_both_targets
def test_a_transformer_learns_as_pytorchs_does(target):
    pytest.importorskip("torch")
    sizes = ["--steps", "8", "--batch", "2", "--length", "24", "--width", "64", "--depth", "1"]
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if target == "sim" else {}
    table = run(sys.executable, TESTS.parent / "examples/training/train.py", *sizes, **hidden)
    _, ours, theirs = np.loadtxt(table[table.index("step ") :].splitlines()[1:9]).T
    np.testing.assert_allclose(ours, theirs, rtol=2e-3)
    assert ours[-1] < ours[0] - 0.3


def test_explain_shows_the_derived_statements():
    text = kernloom("explain", SPEC, "--kernel", "gated_backward", "--all")
    assert "nothing is saved, and these statements are derived:" in text
    assert "d_u[" in text
    assert "bytes are saved (saved_" in kernloom("explain", SPEC, "--kernel", "norm_backward", "--all")


@pytest.mark.parametrize(
    ("inputs", "outputs", "listed", "words"),
    [
        ("x: f32[N]", "y: f32[N]", "[z]", "`z` under `backward` is not an input"),
        ("x: f32[N]", "y: f32[N]", "[x, x]", "names `x` twice"),
        ("x: i32[N]", "y: f32[N]", "[x]", "`x` is not a float"),
        ("x: f32[N]; s: f32", "y: f32[N]", "[s]", "`s` is a scalar"),
        ("x: f32[N]", "y: i32[N]", "[x]", "has no float output"),
        ("x: f32[N]", "+y: f32[N]", "[x]", "a kernel with `updates` cannot have `backward`"),
        ("x: f32[N]; d_y: f32[N]", "y: f32[N]", "[x]", "adds an argument named `d_y`"),
        ("x: f32[N]; unknown: f33[N]", "y: f32[N]", "[x]", "unknown type"),
    ],
)
def test_what_has_no_gradient_is_refused_once(inputs, outputs, listed, words):
    (fault,) = fault_in(spec_of(kernel_text(inputs, outputs, "y[n] = x[n]", backward=listed))).faults
    assert words in fault.message


def test_a_statement_that_cannot_be_differentiated_is_refused_at_its_line():
    compute = "t[n] = x[n] * 2; y[n] = sum(t[i * j] for i in range(ends[n]) for j in range(ends[i]))"
    path = spec_of(kernel_text("x: f32[N]; ends: i32[N]", "y: f32[N]", compute, backward="[x]"))
    (fault,) = fault_in(path).faults
    assert "two ranges from data" in fault.message
    assert "y[n] = sum(" in path.read_text().split("\n")[fault.at.line - 1]
