"""`kernloom explain` tells the truth about one call."""

import json
from functools import cache

import ml_dtypes  # noqa: F401  (it teaches NumPy the names of the narrow types)
import numpy as np
import pytest
from kernloom.binding._arrays import view_of
from kernloom.build import toolchain
from kernloom.build.loading import library_of
from kernloom.cli import main
from kernloom.emit.library import runtime_files
from kernloom.hardware.architectures import ARCHITECTURES, HOPPER
from kernloom.plan.planner import plan_kernel
from kernloom.tools.call_values import run_at
from kernloom.tools.cards import Card, usual_card
from kernloom.tools.dry_run import dry_launchers
from kernloom.tools.forecast import forecast
from kernloom.tools.inputs import shape_of
from support import ROOT, SPECS, built, forecast_at, kernel_named, kernel_text, kernloom, plans_of, spec_of

SIMULATOR = Card("simulator", (4, 2, 1, 1, 1, 1, 1, 1))  # as native/sim/driver.cpp has it

SCALE = kernel_text(
    "x: T[M, N]; factor: f32 = 2; copies: size = 3",
    "y: T[copies, M, N]",
    "y[c, m, n] = factor * x[m, n]",
    name="scale",
    variants="{T: [f32, bf16]}",
    requires="[M <= 100000]",
    workloads="[{T: f32, M: 64, N: 256}, {T: bf16, M: 32, N: 128}]",
)
TAIL = kernel_text("x: f32[L]", "y: f32[L - 2]", "y[i] = x[i + 2]", name="tail")
SMALL = (SCALE, TAIL)


@cache
def example(name):
    plan = plan_kernel(kernel_named(SPECS, name), [HOPPER])
    return plan, dry_launchers([plan])[name]


def forecast_of(name, card=None, **values):
    plan, launcher = example(name)
    return forecast(launcher, run_at(plan, values), HOPPER, card or usual_card(HOPPER))


@pytest.fixture
def explain(capsys):
    """Gives standard output, or standard error if it is to fail."""

    def run(spec, *flags, status=0):
        try:
            assert main(["explain", str(spec), *map(str, flags)]) == status
        except SystemExit as stop:
            assert stop.code == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


@pytest.fixture
def call_at(explain):
    def run(spec, at, *flags):
        (call,) = json.loads(explain(spec, "--json", "--at", at, *flags))
        return call

    return run


def schedules_on_the_simulator(name, values):
    plan, _ = example(name)
    run, library = run_at(plan, values), library_of(built(SPECS))
    arrays = [np.zeros(shape_of(t, run.sizes), t.dtype.long_name) for t in run.variant.program.tensors.values()]
    library.kernels[name].invoke([view_of(array, 0, name) for array in arrays], list(run.scalars.values()))
    return library.last_schedule().split(", ")


def sizes_of(names, *rows):
    return [dict(zip(names.split(), row, strict=True)) for row in rows]


@pytest.mark.parametrize(
    ("name", "calls", "least_distinct"),
    [
        ("linear", sizes_of("M N K", (1, 64, 1024), (96, 512, 64), (256, 256, 64), (128, 80, 67), (256, 512, 64)), 3),
        ("row_softmax", sizes_of("M N", (4, 64), (130, 1024), (3, 1001), (3, 7), (1, 300000)), 5),
        ("layer_norm_backward", sizes_of("M N", (16, 256), (5, 31)), 4),
        ("attention", sizes_of("B S L H G D", (1, 1, 512, 2, 1, 64), (1, 130, 130, 1, 1, 128)), 2),
    ],
)
def test_it_names_the_schedules_that_a_real_call_takes(name, calls, least_distinct):
    seen = set()
    for values in calls:
        launches = forecast_of(name, SIMULATOR, **values).launches
        named = [launch.schedule for launch in launches if launch.family != "copy" and not launch.continues]
        assert named == schedules_on_the_simulator(name, values), values
        seen.update(named)
    assert len(seen) >= least_distinct


def test_a_large_product():
    call = forecast_of("linear", M=4096, N=4096, K=4096)
    (launch,) = call.launches
    assert launch.schedule.startswith("wgmma_128x256x64")
    assert launch.schedule in launch.function
    assert (launch.grid, launch.threads, launch.split) == ([128, 1, 1], 384, 1)
    assert (launch.bytes, launch.tensor_core_operations) == (6 * 4096**2, 2 * 4096**3)
    assert launch.microseconds == pytest.approx(167, rel=0.2)  # as measured in docs/performance.md
    assert (call.scratch_bytes, call.obstacles) == (0, [])


def test_a_long_sum_is_split_among_a_cluster():
    (launch,) = forecast_of("linear", M=16, N=1024, K=16384).launches
    assert launch.split == launch.grid[1] == launch.cluster[1] > 1


def test_repacking_shows_as_launches_and_scratch():
    call = forecast_of("linear", M=256, N=1001, K=1001)
    assert [launch.family for launch in call.launches] == ["copy", "copy", "matmul"]
    assert sorted(launch.bytes for launch in call.launches[:2]) == [4 * 256 * 1001, 4 * 1001 * 1001]
    assert call.scratch_bytes == (256 + 1001) * 2048  # each row is padded to whole lines
    assert "`x` is repacked, since its rows are 2,002 bytes apart, which is not a multiple of 16" in call.obstacles
    assert any("stores without TMA" in obstacle for obstacle in call.obstacles)


def test_rows_that_leave_the_fast_path():
    assert forecast_of("row_softmax", M=4096, N=4096).obstacles == []
    assert "do not fit: `N % 8 == 0` is false" in forecast_of("row_softmax", M=4096, N=50257).obstacles[0]
    long = forecast_of("row_softmax", M=1, N=1 << 26)
    assert "so it is read more than once" in long.obstacles[0]
    assert [launch.continues for launch in long.launches] == [None, *[1] * (len(long.launches) - 1)]
    assert long.launches[-1].split > 1
    assert long.scratch_bytes > 0


def test_it_says_why_launches_are_not_fused():
    assert "launch 1 is not fused with what follows: " in forecast_of("layer_norm_backward", M=64, N=4096).obstacles[0]


def test_attention_counts_what_its_mask_leaves():
    sizes = {"B": 1, "S": 4096, "L": 4096, "H": 8, "G": 8, "D": 128}
    full, causal = (forecast_of("attention", **sizes, causal=causal).launches[0] for causal in (False, True))
    assert full.tensor_core_operations == 4 * 8 * 128 * 4096**2
    assert causal.tensor_core_operations == 4 * 8 * 128 * 4096 * 4097 // 2


def test_a_gradient_of_attention_counts_five_products_of_what_its_mask_leaves():
    plan = plans_of(ROOT / "benchmarks/gradients.yaml")["trained_attention_backward"]
    launches = forecast_at(plan, B=1, S=4096, H=8, G=2, D=128, causal=True)[0].launches
    assert sum(launch.tensor_core_operations for launch in launches) == 10 * 8 * 128 * 4096 * 4097 // 2


def test_decoding_splits_the_keys_and_merges_them():
    first, merge = forecast_of("attention", B=1, S=1, L=32768, H=8, G=1, D=128).launches
    assert first.split > 1
    assert merge.continues == 1


def test_the_text_is_short_and_has_every_figure():
    flags = ("--kernel", "linear", "--at", "M=4096,N=4096")
    text = kernloom("explain", SPECS / "linear.yaml", *flags, CUDA_HOME="/no/nvcc/here")
    assert text.startswith("linear on sm_90a at M=4096,N=4096,K=4096: 1 launch, about ")
    wanted = ["schedule wgmma_", "grid 128, block 384", "101 MB", "137 G operations", "scratch: 0 bytes", "H100 SXM"]
    assert [words for words in wanted if words not in text] == []
    assert len(text.splitlines()) <= 20


@pytest.mark.parametrize(
    ("at", "values", "element_bytes"),
    [
        ("factor=0.5", {"T": "f32", "M": 64, "N": 256, "copies": 3, "factor": 0.5}, 4),
        ("T=bfloat16", {"T": "bf16", "M": 32, "N": 128, "copies": 3}, 2),
        (" N = 1_024, copies=1", {"T": "f32", "M": 64, "N": 1024, "copies": 1}, 4),
    ],
)
def test_what_is_not_given_comes_from_a_workload_or_a_default(call_at, at, values, element_bytes):
    call = call_at(spec_of(*SMALL), at, "--kernel", "scale")
    assert call["at"] == values
    assert call["launches"][0]["bytes"] == (1 + values["copies"]) * values["M"] * values["N"] * element_bytes


def test_each_kernel_takes_the_names_that_it_has(explain):
    scale, tail = json.loads(explain(spec_of(*SMALL), "--json", "--at", "M=8", "--at", "L=1026"))
    assert (scale["name"], scale["at"]["M"], "L" in scale["at"]) == ("scale", 8, False)
    assert (tail["name"], tail["at"], tail["scratch_bytes"], len(tail["launches"])) == ("tail", {"L": 1026}, 0, 1)


def test_an_empty_call_launches_nothing(call_at):
    assert call_at(spec_of(*SMALL), "M=0", "--kernel", "scale")["launches"] == []


def test_a_kernel_without_a_workload(explain):
    spec, hint = spec_of(*SMALL), "tail on sm_90a: no call is shown; it has no workload, so give its sizes: --at L=…"
    both, alone = explain(spec), explain(spec, "--kernel", "tail")
    assert "scale on sm_90a at T=f32,M=64,N=256,copies=3: 1 launch" in both
    assert hint in both
    assert alone == f"{explain(spec, '--kernel', 'tail', '--all')}{hint}\n"
    tail = json.loads(explain(spec, "--json"))[1]
    assert (tail["launches"], tail["scratch_bytes"], "no workload" in tail["error"]) == ([], None, True)


def test_one_refused_call_does_not_hide_the_others(capsys):
    assert main(["explain", str(spec_of(*SMALL)), "--at", "M=100001,L=10"]) == 1
    printed = capsys.readouterr()
    assert printed.out.startswith("tail on sm_90a at L=10: 1 launch")
    assert "error: cannot call scale on sm_90a at T=f32,M=100001,N=256: it requires M <= 100000" in printed.err


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        ("--at M", 2, "`M` is not NAME=VALUE"),
        ("--at M=1,,N=2", 2, "`` is not NAME=VALUE"),
        ("--at M=2*8", 2, "`M=2*8` is not NAME=VALUE"),
        ("--at factor=nan", 2, "is not NAME=VALUE"),
        ("--at M=1,M=2", 2, "gives `M` more than once"),
        ("--at m=1", 2, "no size, variant or scalar `m`; did you mean `M`?"),
        ("--at M=1 --all", 2, "do not go with --all"),
        ("--at M=-1", 1, "the size M must be a whole number below 2^63, but is -1"),
        ("--at M=1.5", 1, "but is 1.5"),
        ("--at M=4k", 1, "but is 4k"),
        ("--at M=true", 1, "but is true"),
        ("--at T=f64", 1, "T must be f32 or bf16, but is f64"),
        ("--at factor=big", 1, "factor must be a value of type f32, but is big"),
        ("--at L=1", 1, "`y` would have the shape [-1]"),
        (f"--at N={1 << 62}", 1, "over 2^60 bytes"),
    ],
)
def test_bad_values_are_refused_with_their_cause(explain, flags, status, cause):
    assert cause in explain(spec_of(*SMALL), *flags.split(), status=status)


def test_each_architecture_has_its_own_card(explain):
    product = kernel_text(
        "x: f16[M, K]; w: f16[M, K]", "y: f32[M, M]", "y[m, n] = sum(x[m, k] * w[n, k] for k in range(K))"
    )
    ampere, hopper = json.loads(explain(spec_of(product), "--json", "--arch", "sm_80,sm_90a", "--at", "M=4096,K=512"))
    assert (ampere["arch"], ampere["multiprocessors"], hopper["multiprocessors"]) == ("sm_80", 108, 132)
    assert [call["launches"][0]["schedule"].partition("_")[0] for call in (ampere, hopper)] == ["mma", "wgmma"]
    assert all(usual_card(arch).multiprocessors for arch in ARCHITECTURES.values())


def test_a_hand_written_body(explain, call_at):
    spec, only = SPECS / "handwritten.yaml", ("--kernel", "tile_copy")
    (launch,) = call_at(spec, "M=640,N=128", *only)["launches"]
    assert (launch["family"], launch["grid"], launch["threads"]) == ("cuda", [20, 1, 1], 32)
    assert (launch["bytes"], launch["microseconds"]) == (4 * 640 * 128, None)
    assert "handwritten.yaml:" in launch["origin"]
    assert "rows of `x` are 202 bytes apart" in explain(spec, *only, "--at", "M=640,N=101")


def test_a_schedule_for_other_sizes_and_a_notice_are_named(call_at):
    own = kernel_text("x: f32[N]", "y: f32[N]", "y[n] = x[n]", schedule="{when: N < 100, threads: 64}")
    assert call_at(spec_of(own), "N=64")["obstacles"] == []
    assert call_at(spec_of(own), "N=128")["obstacles"] == ["the spec's own schedules are for other sizes: `N < 100`"]
    slow = kernel_text(
        "x: f32[M, K]; w: f32[N, K]", "y: f32[M, N]", "y[m, n] = sum(x[m, k] * w[n, k] for k in range(K))"
    )
    assert "tensor cores" in call_at(spec_of(slow), "M=512,N=512,K=512")["obstacles"][0]


def test_the_launchers_own_refusal_is_passed_on(explain):
    body = kernel_text("x: f32[N]", "y: f32[N]", "", schedule="{kind: cuda, grid: [1, N], body: ;}")
    assert "a grid of [1, 70000, 1] blocks is over the limit" in explain(spec_of(body), "--at", "N=70000", status=1)


def test_a_missing_compiler_is_named(explain, monkeypatch):
    monkeypatch.setenv("CXX", "no-compiler")
    toolchain.program.cache_clear()
    assert "`no-compiler` was not found" in explain(spec_of(*SMALL), status=1)
    assert "schedule map_" in explain(spec_of(*SMALL), "--all")


@pytest.mark.parametrize("simulated", [False, True])
def test_no_library_holds_the_dry_run(simulated):
    assert [path for path in runtime_files("kernels", simulated) if "dry_run" in path] == []
