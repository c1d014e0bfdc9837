"""Attention's gradients, derived or written by hand."""

import numpy as np
import pytest
from kernloom.build.loading import library_of
from kernloom.build.reports import usage_of
from kernloom.tools.cases import Case
from ml_dtypes import bfloat16
from support import (
    TESTS,
    assert_passes,
    assert_right,
    built_folder,
    forecast_at,
    import_built,
    kernel_text,
    launches,
    on_both_targets,
    plans_of,
    spec_of,
)

SPEC = TESTS / "specs/attention_gradients.yaml"
# Each has several blocks of both lines, the last of them partly empty.
SIZES = {
    "grouped_backward": {"B": 1, "S": 150, "L": 201, "H": 4, "G": 2},
    "capped_window_backward": {"H": 2, "S": 270},
    "biased_backward": {"B": 2, "H": 1, "S": 140},
    "packed_with_sink_backward": {"T": 270, "H": 2, "N": 3},
    "spelt_out_backward": {"H": 1, "S": 130, "L": 140},
    "by_hand": {"G": 1, "S": 135},
}
QUICK = ["grouped_backward", "biased_backward"]


@pytest.mark.parametrize("arch", ["sm_90a", "sm_80"])
def test_no_scores_are_stored(arch):
    for name in SIZES:
        plan = plans_of(SPEC, arch)[name]
        assert (launches(plan).count("attention backward"), plan.notices) == (1, ())


def test_only_the_logsumexp_is_saved():
    (program,) = plans_of(SPEC)["grouped_backward"].programs
    assert [(tensor.dtype.name, tensor.rank) for tensor in program.saved] == [("f32", 3)]


def test_scratch_memory_grows_with_the_tokens_alone():
    call, own_bytes = forecast_at(plans_of(SPEC)["grouped_backward"], B=1, S=16384, L=16384, H=8, G=2)
    assert call.scratch_bytes < own_bytes / 2


@on_both_targets
@pytest.mark.parametrize("arch", ["sm_90a", "sm_90"])
@pytest.mark.parametrize("name", [pytest.param(n, marks=[] if n in QUICK else pytest.mark.thorough) for n in SIZES])
def test_several_blocks_are_right(name, arch, target):
    plan = plans_of(SPEC, arch)[name]
    library = library_of(import_built(built_folder(SPEC, target, arch, only=(name,))))
    for early in (False, True):
        assert_right(plan, library.kernels[name], Case(SIZES[name], "padded", None, early=early))


@on_both_targets
def test_padding_may_be_hidden_by_the_lowest_float(target):
    inputs = "q: bf16[H, S, 32]; k: bf16[H, S, 32]; mask: f32[S, S]"
    compute = (
        "s[h, i, j] = sum(q[h, i, d] * k[h, j, d] for d in range(32)) / 8 + mask[i, j];"
        "o[h, i, d] = sum(softmax(s[h, i, j], over=j) * k[h, j, d] for j in range(S))"
    )
    spec = spec_of(kernel_text(inputs, "o: bf16[H, S, 32]", compute, "padded", backward="[q, k]"))
    module = import_built(built_folder(spec, target, only=("padded_forward", "padded_backward")))
    q, k, d_o = np.random.default_rng(0).standard_normal((3, 1, 40, 32)).astype(bfloat16)
    d_o[:, 30:] = 0

    def gradients(hidden):
        mask = np.full((40, 40), hidden, np.float32)
        mask[:30, :30] = 0
        return np.float32(module.padded_backward(q, k, mask, *module.padded_forward(q, k, mask), d_o=d_o))

    wanted = gradients(-np.inf)
    assert np.isfinite(wanted).all() and wanted.any()
    np.testing.assert_allclose(gradients(np.finfo(np.float32).min), wanted, atol=0.02)


@pytest.mark.thorough
@on_both_targets
@pytest.mark.parametrize("name", ["grouped_forward", "grouped_backward", "capped_window_backward", "by_hand"])
def test_every_schedule_is_right(name, target):
    assert_passes(SPEC, name, target)


@pytest.mark.thorough
def test_nothing_spills_or_serialises():
    folder = built_folder(SPEC, "cuda", only=("grouped_backward", "capped_window_backward", "by_hand"))
    usage = usage_of("".join(log.read_text() for log in folder.glob(".build/kernels/*.log")))
    fused = [used for name, used in usage.items() if "attention_backward_wgmma" in name]
    assert [(used.spilled_bytes, used.serialised) for used in fused] == [(0, False)] * 3
