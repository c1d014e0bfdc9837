"""Launches that run on a portion of the batch or the channels at a time, to bound their scratch memory."""

from functools import cache

import pytest
from kernloom.build.loading import library_of
from kernloom.tools.cases import Case
from support import assert_right, built, forecast_at, kernel_text, on_both_targets, plans_of, spec_of

SUMS = "t[b, o, i] = sum(x[b, c, i + r] * w[o, c, r] for c in range(C) for r in range(3))"
INPUTS = "x: bf16[B, C, L]; w: bf16[O, C, 3]"
LOCALS = "{t: 'f32[B, O, L]'}"
AFTER = {
    "over_channels": ("y: f32[B, L]", "y[b, i] = argmax(t[b, o, i] for o in range(O))"),
    "over_the_batch": ("y: f32[O, L]", "y[o, i] = argmax(t[b, o, i] for b in range(B))"),
    "over_positions": ("y: f32[B, O]", "y[b, o] = argmax(t[b, o, i] for i in range(L))"),
    "over_both": ("y: f32[L]", "u[b, i] = argmax(t[b, o, i] for o in range(O)); y[i] = sum(u[b, i] for b in range(B))"),
    "with_its_index": ("y: f32[B, L]", "y[b, i] = argmax(t[b, o, i] for o in range(O)) + b"),
    "with_its_size": ("y: f32[B, L]", "y[b, i] = argmax(t[b, o, i] for o in range(O)) / B"),
    "shifted": ("y: f32[B, L]", "y[b, i] = argmax(t[b - 1, o, i] for o in range(O))"),
}


@cache
def spec_for(name, **more):
    outputs, compute = AFTER[name]
    return spec_of(kernel_text(INPUTS, outputs, f"{SUMS}; {compute}", locals=LOCALS, **more))


def portioned_sizes(name, **more):
    (variant,) = next(iter(plans_of(spec_for(name, **more))["k"].variants.values()))
    return [portions.size.name for portions in variant.root.options[-1].portions]


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("over_channels", ["B"]),
        ("over_the_batch", ["O"]),
        ("over_positions", ["B", "O"]),
        ("over_both", []),
        ("with_its_index", []),
        ("with_its_size", []),
        ("shifted", []),
    ],
)
def test_only_a_size_that_runs_through_every_statement_is_portioned(name, sizes):
    assert portioned_sizes(name) == sizes


def test_a_size_under_a_condition_stays_whole():
    assert portioned_sizes("over_positions", requires="[B % 4 == 0]") == ["O"]


def test_scratch_stays_within_the_tensors():
    plan = plans_of(spec_for("over_positions"))["k"]
    for batch, portioned in ((256, ["B"]), (2, ["B", "O"])):
        call, own_bytes = forecast_at(plan, B=batch, C=8, O=64, L=(1 << 22) // batch)
        assert [portion.size for portion in call.portions] == portioned
        assert call.scratch_bytes <= own_bytes
    assert forecast_at(plan, B=8, C=8, O=64, L=1024)[0].portions == []


@on_both_targets
@pytest.mark.parametrize("layout", ["dense", "padded"])
@pytest.mark.parametrize(("batch", "length"), [(23, 300), (2, 5000)])
def test_portions_are_right(batch, length, layout, target):
    spec = spec_for("over_positions")
    plan, kernel = plans_of(spec)["k"], library_of(built(spec, target)).kernels["k"]
    sizes = {"B": batch, "C": 3, "O": 27, "L": length * (1 if target == "sim" else 33)}
    assert_right(plan, kernel, Case(sizes, layout, None))
