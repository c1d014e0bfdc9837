"""Random graphs of statements, against the reference. KERNLOOM_FUZZ_SEED moves the sample."""

import os

import pytest
from fuzz.campaign import BATCH, reports_on
from fuzz.shrink import shrunk
from fuzz.writer import Writer
from kernloom.plan.families import HEAVIEST_FIRST
from support import launches, on_both_targets, plans_of, spec_of

FIRST = int(os.environ.get("KERNLOOM_FUZZ_SEED", 0))
BATCHES = [3, *(pytest.param(number, marks=pytest.mark.thorough) for number in (0, 1, 2, *range(4, 15)))]


@on_both_targets
@pytest.mark.parametrize("number", BATCHES)
def test_generated_specs_agree_with_the_reference(number, target):
    seeds = range(FIRST + number * BATCH, FIRST + (number + 1) * BATCH)
    reports = reports_on(seeds if target == "sim" else seeds[:4], target)
    assert [report for verdict, report in reports if verdict.kind != "right"] == []


def test_the_sample_mixes_the_families():
    plans = plans_of(spec_of(*(Writer(seed).graph().text(f"k{seed}") for seed in range(60))))
    families = [launches(plan) for plan in plans.values()]
    assert {family for each in families for family in each[:-1]} | {"attention backward"} == set(HEAVIEST_FIRST)


def test_a_failure_shrinks_to_a_small_valid_spec():
    def has_softmax(graph):
        return "softmax(" in graph.text("k")

    large = max(filter(has_softmax, (Writer(seed).graph() for seed in range(30))), key=lambda g: len(g.assignments))
    small = shrunk(large, lambda graphs: next(filter(has_softmax, graphs), None))
    assert len(large.assignments) > 5
    assert len(small.assignments) == 1
    assert plans_of(spec_of(small.text("k")))["k"].name == "k"
