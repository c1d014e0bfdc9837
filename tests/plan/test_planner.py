"""What the planner fuses, inlines and stores, and that neither order nor length upsets it."""

import random

import numpy as np
import pytest
from fuzz.writer import Writer
from kernloom.emit.kernel import kernel_files
from kernloom.plan import grouping
from support import assert_passes, built, kernel_text, launches, on_both_targets, plans_of, root_of, spec_of


def plan_of(*arguments, **more):
    return plans_of(spec_of(kernel_text(*arguments, **more)))["k"]


def steps_of(plan):
    root = root_of(plan)
    return root.options[-1].prelude if root.family == "sequence" else [root]


def scratch_of(plan):
    return [tensor for step in steps_of(plan) for tensor in step.scratch]


def shuffled(assignments, rng):
    """In a random order that means the same."""
    pending, result = list(assignments), []

    def is_free(position):
        later = pending[position]
        return not any(
            each.target in {later.target, *later.reads} or later.target in each.reads for each in pending[:position]
        )

    while pending:
        result.append(pending.pop(rng.choice(list(filter(is_free, range(len(pending)))))))
    return tuple(result)


def test_the_order_of_independent_statements_changes_no_code():
    moved = 0
    for seed in range(14):
        graph = Writer(seed).graph()
        other = type(graph)(graph.extents, graph.tensors, shuffled(graph.assignments, random.Random(seed)))
        moved += other.assignments != graph.assignments
        first, second = (kernel_files(plans_of(spec_of(g.text("k")))["k"], "kernels", False) for g in (graph, other))
        assert first == second, seed
    assert moved > 4


def test_statements_between_the_parts_of_attention_do_not_hide_it():
    plan = plan_of(
        "q: bf16[S, 64]; k: bf16[L, 64]; v: bf16[L, 64]; x: f32[M, N]",
        "total: f32[M]; o: bf16[S, 64]; peak: f32[N]",
        "s[i, j] = sum(q[i, d] * k[j, d] for d in range(64)); total[m] = sum(x[m, n] for n in range(N));"
        "top[i] = max(s[i, j] for j in range(L)); peak[n] = max(x[m, n] for m in range(M));"
        "e[i, j] = exp(s[i, j] - top[i]);"
        "o[i, d] = sum(e[i, j] * v[j, d] for j in range(L)) / sum(e[i, j] for j in range(L))",
    )
    assert launches(plan) == ["reduce", "attention", "reduce"]
    assert scratch_of(plan) == []


def sinkhorn(rounds):
    statements = ["a0[i, j] = exp(x[i, j])"]
    for n in range(rounds):
        statements.append(f"r{n}[i, j] = a{n}[i, j] / sum(a{n}[i, c] for c in range(N))")
        statements.append(f"a{n + 1}[i, j] = r{n}[i, j] / sum(r{n}[c2, j] for c2 in range(M))")
    return "x: f32[M, N]", "y: f32[M, N]", "; ".join([*statements, f"y[i, j] = a{rounds}[i, j]"])


def softmaxes(count):
    statements = [f"a{n + 1}[i, j] = softmax(2 * a{n}[i, j], over=j)" for n in range(count)]
    return "a0: f32[M, N]", "y: f32[M, N]", "; ".join([*statements, f"y[i, j] = a{count}[i, j]"])


def sweeps(count):
    return "", "+u: f32[N]", "; ".join(["u[i] = (u[i - 1] + u[i + 1]) / 2"] * count)


@pytest.mark.parametrize("chain", [sinkhorn, softmaxes, sweeps])
def test_the_work_of_planning_is_in_proportion_to_the_spec(chain, monkeypatch):
    offered, fit = [], grouping.fit
    monkeypatch.setattr(grouping, "fit", lambda family, run, *rest: offered.extend(run) or fit(family, run, *rest))
    counts = []
    for length in (15, 30):
        offered.clear()
        plan = plan_of(*chain(length))
        counts.append(len(offered))
    assert counts[1] < 2.6 * counts[0]
    assert len(scratch_of(plan)) < 12  # its launches take turns with the memory


@on_both_targets
def test_chains_that_reuse_scratch_memory_are_right(target):
    path = spec_of(kernel_text(*softmaxes(20), name="softmaxes"), kernel_text(*sweeps(8), name="sweeps"))
    assert all(len(launches(plan)) > 2 for plan in plans_of(path).values())
    x = np.random.default_rng(0).standard_normal((3, 40), np.float32)
    u, expected = x[0].copy(), x[0]
    built(path, target).sweeps(u)
    for _ in range(8):
        expected = np.convolve(expected, [0.5, 0, 0.5], "same")
    np.testing.assert_allclose(u, expected, atol=1e-6)
    expected = x
    for _ in range(9):
        expected = np.exp(2 * expected) / np.exp(2 * expected).sum(1, keepdims=True)
    built(path, target).softmaxes(x, y=x)  # in place, as it could be if it were one launch
    np.testing.assert_allclose(x, expected, rtol=1e-5)


GROUP_NORM = (
    "x: f32[M, N]; G: size",
    "y: f32[M, N]",
    "groups[()] = sum(0 for g in range(G)); mu[m, g] = mean(x[m, g * (N // G) + e] for e in range(N // G));"
    "y[m, n] = x[m, n] - mu[m, n // (N // G)]",
)


def test_a_reduction_is_not_fused_where_each_element_would_compute_it_again():
    plan = plan_of(*GROUP_NORM)
    assert launches(plan) == ["reduce", "map"]
    assert "many times over" in steps_of(plan)[0].not_fused


def test_workloads_give_the_sizes_at_which_choices_are_weighed():
    assert launches(plan_of(*GROUP_NORM, workloads="[{M: 8, N: 16, G: 8}]")) == ["reduce"]


def test_a_costly_value_with_several_readers_is_stored_and_a_cheap_one_is_not():
    def stored(value):
        sums = "rows[m] = sum(t[m, n] for n in range(N)); columns[n] = sum(t[m, n] for m in range(M))"
        plan = plan_of("x: f32[M, N]", "rows: f32[M]; columns: f32[N]", f"t[m, n] = {value}; {sums}")
        return [tensor.name for tensor in scratch_of(plan)]

    assert stored("2 * x[m, n] + 1") == []
    assert stored("erf(x[m, n]) ** sin(x[m, n]) + softplus(x[m, n]) ** cos(x[m, n]) + gelu(x[m, n]) ** 0.3") == ["t"]


def test_a_costly_factor_of_a_sum_is_computed_once():
    path = spec_of(
        kernel_text(
            "x: f32[M, K]; w: f32[N, K]", "y: f32[M, N]", "y[m, n] = sum(gelu(x[m, k]) * w[n, k] for k in range(K))"
        )
    )
    assert launches(plans_of(path)["k"]) == ["map", "reduce"]
    assert_passes(path, "k")


def test_an_operand_is_not_stored_for_a_product_that_uses_it_once():
    spec = (
        "x: bf16[M, K]; w: i8[N, K]",
        "y: f32[M, N]",
        "y[m, n] = sum(x[m, k] * w[n, k] for k in range(K))",
    )
    one_row = "[{M: 1, N: 8192, K: 8192}]"
    assert launches(plan_of(*spec)) == ["map", "matmul"]
    assert launches(plan_of(*spec, workloads=one_row)) == ["reduce"]
    assert launches(plan_of(*spec, workloads=one_row, schedule="{tile: [64, 64, 64]}")) == ["map", "matmul"]


def test_a_short_window_is_stored_as_one_summed_axis():
    path = spec_of(
        kernel_text(
            "x: bf16[B, C, 3 * W]; w: bf16[O, C, 3]",
            "y: f32[B, O, W]",
            "y[n, o, i] = sum(x[n, c, 3 * i + t] * w[o, c, t] for c in range(C) for t in range(3))",
            schedule="{tile: [64, 64, 64]}",
        )
    )
    assert sorted(tensor.rank for tensor in scratch_of(plans_of(path)["k"])) == [2, 3]
    assert_passes(path, "k", built_ins=False)


def test_a_reader_of_an_update_runs_before_the_write_if_it_can():
    plan = plan_of(
        "", "+u: f32[M, N]; y: f32[N]", "t[m, n] = 2 * u[m, n]; u[m, n] = 0; y[n] = sum(t[m, n] for m in range(M))"
    )
    assert scratch_of(plan) == []


def test_a_schedule_applies_to_the_launches_that_can_obey_it():
    both = "rows[m] = sum(x[m, n] for n in range(N)); columns[n] = sum(x[m, n] for m in range(M))"
    plan = plan_of("x: f32[M, N]", "rows: f32[M]; columns: f32[N]", both, schedule="{cluster: 2}")
    assert [any(option.schedule for option in step.options) for step in steps_of(plan)] == [True, False]
    assert "does not apply to `columns[n]" in plan.notices[0].text


def test_a_write_that_the_next_one_replaces_is_left_out():
    compute = "s[n] = s[n] - s[N - 1 - n]; s[n] = x[n]; s[n + 1] += s[n]"
    spec = spec_of(kernel_text("x: f32[N]", "+s: f32[N]", compute))
    assert "N - 1 - n" not in "".join(kernel_files(plans_of(spec)["k"], "kernels", False).values())
    assert_passes(spec, "k")
