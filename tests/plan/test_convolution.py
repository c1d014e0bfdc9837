"""Convolutions: which sums are taken as one, and that each kernel is right at its borders, phases and fills."""

from functools import cache

import numpy as np
import pytest
from kernloom.build.loading import import_built, library_of
from kernloom.build.reports import usage_of
from kernloom.hardware.architectures import HOPPER
from kernloom.language.algebra import evaluate
from kernloom.tools.cases import Case
from kernloom.tools.check import draw_arguments, run_case
from support import (
    ROOT,
    TESTS,
    assert_passes,
    built,
    built_folder,
    forecast_at,
    kernel_names,
    kernel_text,
    launches,
    needs_gpu,
    on_both_targets,
    plans_of,
    spec_of,
)

Sizes = dict[str, int]
CONVOLUTIONS = TESTS / "specs/convolutions.yaml"
SEVERAL_LAUNCHES = {
    "reflected": ["map", "convolution"],
    "after_an_activation": ["map", "convolution"],
    "transposed_after_an_activation": ["map", "convolution"],
    "reduced_over_channels": ["convolution", "reduce"],
    "group_norm": ["convolution", "reduce", "map", "convolution"],
    "batch_norm_channels_last": ["convolution", "reduce"],
    "weight_gradient": ["convolution", "reduce"],
    "tf32_weight_gradient": ["convolution", "reduce"],
    "tf32_grouped_weight_gradient": ["map", "convolution", "reduce"],
    "weight_gradient_channels_first": ["map", "map", "convolution", "reduce"],
    "grouped_weight_gradient": ["map", "convolution", "reduce"],
    "weight_gradient_with_a_group_axis": ["map", "map", "convolution", "reduce"],
    "depthwise_weight_gradient": ["map", "map", "convolution", "reduce"],
    "depthwise_channels_last": ["convolution", "reduce"],
}
# Beyond what `check` affords: several tiles along each axis, and patches that are filled many times.
LARGE_CALLS = [
    ("any_window", Sizes(B=3, C=70, O=67, H=19, W=150, R=3, S=2, STRIDE=1, DILATION=1, PAD=1)),
    ("any_window", Sizes(B=5, C=3, O=20, H=45, W=61, R=5, S=7, STRIDE=3, DILATION=2, PAD=4)),
    ("any_window", Sizes(B=1, C=9, O=5, H=130, W=140, R=3, S=3, STRIDE=2, DILATION=57, PAD=57)),
    ("any_window", Sizes(B=1, C=2, O=3, H=2, W=9, R=2, S=3, STRIDE=1 << 62, DILATION=(1 << 63) - 1, PAD=0)),
    ("any_window", Sizes(B=2, C=4, O=3, H=5, W=6, R=2, S=2, STRIDE=1, DILATION=0, PAD=0)),
    ("any_window", Sizes(B=3, C=21, O=9, H=7, W=272, R=2, S=4, STRIDE=1, DILATION=3, PAD=5)),
    ("any_window", Sizes(B=1, C=8, O=2, H=2, W=8, R=2, S=3, STRIDE=1, DILATION=1, PAD=70)),
    ("filter_bank", Sizes(O=3, L=700, R=2500)),
    ("transposed", Sizes(B=2, C=40, O=35, H=9, W=50)),
    ("transposed", Sizes(B=2, C=19, O=8, H=5, W=24)),
    ("input_gradient", Sizes(B=2, P=60, O=24, C=40, R=11, L=333, STRIDE=5)),
    ("input_gradient", Sizes(B=2, P=3, O=8, C=8, R=3, L=9, STRIDE=0)),
    ("pooled", Sizes(B=2, C=5, O=18, H=23, W=301)),
    ("group_norm", Sizes(B=2, C=8, K=5, H=9, W=310)),
    ("many_channels", Sizes(B=5, H=13, W=11, C=128, O=136, STRIDE=2)),
    ("input_gradient_of_a_volume", Sizes(D=5, H=6, W=9, C=104)),
    ("weight_gradient", Sizes(B=7, H=27, W=19, P=14, Q=17, C=70, O=24, STRIDE=2)),
    ("weight_gradient", Sizes(B=2, H=100, W=9, P=10, Q=9, C=3, O=9, STRIDE=11)),
    ("tf32_weight_gradient", Sizes(B=5, H=27, W=19, P=14, C=70, O=140)),
    ("grouped_weight_gradient", Sizes(B=3, L=900, P=450, G=37, K=4, N=3)),
    ("grouped_weight_gradient", Sizes(B=2, L=90, P=45, G=3, K=72, N=80)),
    ("weight_gradient_with_a_group_axis", Sizes(B=2, L=70, G=19, K=11, N=5)),
    ("depthwise_weight_gradient", Sizes(B=3, C=150, H=21, W=19)),
    ("depthwise", Sizes(B=3, C=75, H=40, W=70, R=31, STRIDE=2)),
]
LINE = "sum(x[b, i + r, c] * w[o, r, c] for r in range(3) for c in range(C))"


@cache
def planned(arch="sm_90a"):
    return plans_of(CONVOLUTIONS, arch)


def plan_of(inputs, outputs, compute, **more):
    return plans_of(spec_of(kernel_text(inputs, outputs, compute, **more)))["k"]


def assert_right_at(plan, kernel, sizes):
    """With each kernel that takes these sizes."""
    (variant,) = next(iter(plan.variants.values()))
    rng, taken = np.random.default_rng(0), set()
    for number, option in enumerate(variant.launched):
        if option.family in ("convolution", "matmul") and evaluate(option.needs, sizes):
            case = Case(sizes, "dense" if number % 2 else "padded", option, early=number % 3 == 0)
            assert run_case(plan, variant, kernel, case, draw_arguments(plan, variant, case, rng), rng) is None, (
                option.name
            )
            taken |= {option.name} & set(kernel.library.last_schedule().split(", "))
    assert taken


def test_every_spelling_is_one_convolution():
    for name, plan in planned().items():
        assert (launches(plan), plan.notices) == (SEVERAL_LAUNCHES.get(name, ["convolution"]), ()), name


@pytest.mark.parametrize(
    ("inputs", "outputs", "compute", "family"),
    [
        (
            "x: bf16[B, L, C]; w: bf16[4, C]",
            "y: bf16[B, L, C]",
            "y[b, i, c] = sum(x[b, i - r, c] * w[r, c] for r in range(4))",
            "map",
        ),
        (
            "x: bf16[2, L]; w: bf16[2, 2, 3]",
            "y: f32[2, L]",
            "y[o, i] = sum(x[c, i + r] * w[o, c, r] for c in range(2) for r in range(3))",
            "map",
        ),
        (
            "x: bf16[C, 4 * L]; w: bf16[O, C, 4]",
            "y: f32[L, O]",
            "y[i, o] = sum(x[c, 4 * i + r] * w[o, c, r] for c in range(C) for r in range(4))",
            "matmul",
        ),
    ],
    ids=["few taps", "few channels", "no overlap"],
)
def test_what_another_family_runs_better_stays_there(inputs, outputs, compute, family):
    assert launches(plan_of(inputs, outputs, compute))[-1] == family


@pytest.mark.parametrize(("step", "families"), [(1, ["matmul"]), (2, ["map", "matmul"])])
def test_a_window_of_one_tap_is_a_plain_product(step, families):
    compute = f"y[b, o, i] = sum(x[b, c, {step} * i + r] * w[o, c, r] for c in range(C) for r in range(1))"
    plan = plan_of(f"x: bf16[B, C, {step} * L]; w: bf16[O, C, 1]", "y: f32[B, O, L]", compute)
    assert launches(plan) == families
    product = next(option for option in plan.variants[HOPPER][0].launched if option.family == "matmul")
    assert [index.name for index in product.problem.batch] == ["b"]


def test_f32_is_told_to_cast():
    (notice,) = plan_of("x: f32[B, L, C]; w: f32[O, 3, C]", "y: f32[B, L, O]", f"y[b, i, o] = {LINE}").notices
    assert "misses the tensor cores" in notice.text and "tf32(" in notice.text


def test_a_schedule_is_obeyed_channels_last_and_else_set_aside():
    tensors, schedule = ("x: bf16[B, L, C]; w: bf16[O, 3, C]", "y: f32[B, L, O]"), "{tile: [64, 96, 64]}"
    plan = plan_of(*tensors, f"y[b, i, o] = {LINE}", schedule=schedule)
    assert (plan.variants[HOPPER][0].launched[0].name, plan.notices) == ("own_wgmma_64x96x64", ())
    first = "y[b, o, i] = sum(x[b, c, i + r] * w[o, r, c] for r in range(3) for c in range(C))"
    plan = plan_of("x: bf16[B, C, L]; w: bf16[O, 3, C]", "y: f32[B, O, L]", first, schedule=schedule)
    assert launches(plan) == ["convolution"]
    assert ["set aside" in notice.text for notice in plan.notices] == [True]


def test_no_window_reaches_memory_and_few_channels_share_their_cells():
    sizes = Sizes(B=64, C=3, O=96, H=224, W=224, R=11, S=11, STRIDE=4, DILATION=1, PAD=2)
    call, own_bytes = forecast_at(planned()["any_window"], **sizes)
    assert call.scratch_bytes < own_bytes / 100
    assert call.launches[-1].patch.folds_taps


def test_many_channels_last_arrive_by_tma_in_one_launch():
    call, _ = forecast_at(planned()["many_channels"], B=64, H=28, W=28, C=256, O=256, STRIDE=2)
    assert ([launch.family for launch in call.launches], call.scratch_bytes) == (["matmul"], 0)


def test_a_call_repeats_a_cheap_convolution_and_stores_a_costly_one():
    compute = f"t[b, i, o] = {LINE}; y[b, i, o] = t[b, i, o] - mean(t[n, j, o] for n in range(B) for j in range(L))"
    plan = plan_of("x: bf16[B, L, C]; w: bf16[O, 3, C]", "y: bf16[B, L, O]", compute)
    cheap, own_bytes = forecast_at(plan, B=64, L=8192, C=8, O=32)
    assert sum(launch.patch is not None for launch in cheap.launches) == 2
    assert cheap.scratch_bytes < own_bytes / 4
    costly, _ = forecast_at(plan, B=64, L=8192, C=512, O=32)
    assert sum(launch.patch is not None for launch in costly.launches) == 1


@on_both_targets
@pytest.mark.parametrize("name", kernel_names(CONVOLUTIONS))
@pytest.mark.thorough
def test_every_form_is_right(name, target):
    assert_passes(CONVOLUTIONS, name, target)


@on_both_targets
@pytest.mark.parametrize(("name", "sizes"), LARGE_CALLS)
@pytest.mark.thorough
def test_large_calls_are_right(name, sizes, target):
    assert_right_at(planned()[name], library_of(built(CONVOLUTIONS, target)).kernels[name], sizes)


@pytest.mark.parametrize(("target", "arch"), [("sim", "sm_80"), pytest.param("cuda", "sm_90", marks=needs_gpu)])
@pytest.mark.thorough
def test_without_wgmma(target, arch):
    names = ("any_window", "transposed", "pooled", "bytes", "weight_gradient", "grouped_weight_gradient")
    library = library_of(import_built(built_folder(CONVOLUTIONS, target, arch, only=names)))
    calls = [
        *(call for call in LARGE_CALLS[:2] + LARGE_CALLS[5:] if call[0] in names),
        ("bytes", Sizes(B=2, L=70, C=50, O=9)),
    ]
    for name, sizes in calls:
        assert_right_at(planned(arch)[name], library.kernels[name], sizes)


@pytest.mark.thorough
def test_gradients_compile_without_spills():
    out = built_folder(ROOT / "benchmarks/convolution.yaml", "cuda", only=("conv_weight_gradient",))
    usage = usage_of("".join(log.read_text() for log in out.glob(".build/kernels/*.log")))
    assert any("wgmma" in name for name in usage)
    assert [name for name, used in usage.items() if used.spilled_bytes or used.serialised] == []
