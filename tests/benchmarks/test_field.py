"""The field set: its table, its summary, its supervisor, and its problems on the planner and the simulator."""

import inspect
import math
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from field.libraries import build_libraries
from field.outcomes import Outcome, append_to_log, first_release, read_log
from field.summary import outcome_line, summary
from field.supervisor import supervise
from field.table import FOLDER, all_entries, select
from kernloom.build.generate import read_specs
from kernloom.faults import Faults
from kernloom.hardware.architectures import parse_architectures
from kernloom.plan.planner import plan_kernel
from scripted_racer import ScriptedRacer
from support import ROOT, environment, run

SIMULATED = [
    "p015_matmul_lower",
    "p079_convt1d_strided_dilated",
    "p051_argmax_middle_axis",
    "f030_gemm_groupnorm_hardtanh",
    "cross_entropy_in_place",
    "route_top4",
    "p093_cumsum_masked",
    "moe_down_scatter",
    "tree_attention",
]


def run_field(*arguments, **options):
    return run(sys.executable, ROOT / "benchmarks/run_field.py", *arguments, **options)


def timed(problem, ratio, ours_us=10.0, **more):
    return Outcome(problem, ratio=ratio, ours_us=ours_us, peer="compile", peer_us=ratio * ours_us, **more)


def test_the_table_has_one_line_for_each_spec():
    listed = [line.split("\t")[1] for line in (FOLDER / "peers.tsv").read_text().splitlines()[1:]]
    assert sorted(listed) == sorted(path.stem for path in FOLDER.glob("*/*.yaml"))
    assert len(set(listed)) == len(listed)


def test_each_spec_has_a_twin_that_takes_its_arguments():
    pytest.importorskip("torch")
    from field.problem import all_problems

    assert all_problems().keys() == all_entries().keys()
    for name, problem in all_problems().items():
        kernels = yaml.safe_load(all_entries()[name].spec.read_text())["kernels"]
        arguments, twin = problem.make(**problem.small)
        assert list(kernels) == [name]
        assert set(arguments) == {*kernels[name].get("inputs", {}), *kernels[name].get("updates", {})}, name
        assert set(arguments) == set(inspect.signature(twin).parameters), name
        assert problem.full.keys() == problem.small.keys(), name
        assert problem.vendor or all_entries()[name].peer != "vendor", name


def test_problems_are_chosen_by_group_library_or_name():
    chosen = [entry.name for entry in select(["p019_relu", "gradients", "attention_backward"])]
    assert chosen == ["attention_backward", "p019_relu"]
    assert {entry.spec for entry in select(["llm"])} == set(FOLDER.glob("llm/*.yaml"))
    assert select([]) == list(all_entries().values())


def test_a_misspelt_name_is_refused():
    assert "did you mean `attention`?" in run_field("race", "rows", "atention", status=2)


def test_the_summary_gives_each_groups_mean_wins_and_worst():
    ratios = {"p019_relu": 8, "p022_tanh": 0.25, "p023_softmax": 1, "p025_swish": 8, "p002_matmul": 0.002}
    assert summary([timed(name, ratio) for name, ratio in ratios.items()]).splitlines()[2:] == [
        "| products | 1 | 0 | 1 | 0 | 0.00200 | `p002_matmul` 0.00200 |",
        "| rows | 4 | 2 | 2 | 0 | 2.000 | `p022_tanh` 0.250, `p023_softmax` 1.000, `p019_relu` 8.000 |",
        "| all | 5 | 2 | 3 | 0 | 0.502 | `p002_matmul` 0.00200 |",
    ]


def test_wrong_and_failed_problems_are_listed_and_never_win():
    wrong, failed = timed("p019_relu", 100, fault="wrong"), Outcome("p090_cumprod", fault="hung")
    text = summary([wrong, timed("p022_tanh", 0.5), failed])
    assert "| rows | 2 | 0 | 1 | 1 | 0.500 | `p022_tanh` 0.500 |" in text
    assert "| scans | 1 | 0 | 0 | 1 | none | none |" in text
    assert text.endswith("Wrong or failed:\n\n- `p019_relu`: wrong\n- `p090_cumprod`: hung")
    assert outcome_line(wrong) == "p019_relu: 100.000, 10.0 µs against compile's 1000.0; wrong"
    assert outcome_line(failed) == "p090_cumprod: hung"


def test_a_win_can_still_miss_its_target():
    text = summary([timed("mla_decode", 3, ours_us=81), timed("tree_attention", 1.5, ours_us=110)])
    assert text.endswith("|\n\nMissed targets:\n\n- `mla_decode`: 81.0 µs, for a target of 80")


def test_the_summary_owns_up_to_weak_comparisons():
    text = summary([timed("p019_relu", 2, peer_faults={"compile": "no compiler"}), timed("p022_tanh", 1, quick=True)])
    assert "- `p019_relu`, compile: no compiler" in text
    assert "good only to a tenth: 1 of the ratios" in text


def test_the_manual_has_the_table_of_the_recorded_race():
    recorded = read_log(FOLDER / "results.jsonl")
    table = summary([recorded[entry.name] for entry in select([])]).split("\n\n")[0]
    assert table in (ROOT / "docs/performance.md").read_text()


def test_a_report_without_a_log_is_of_the_first_release():
    assert summary([first_release(entry) for entry in select([])]) in run_field("report")


def test_the_log_gives_each_problems_last_outcome(tmp_path):
    log = tmp_path / "new/race.jsonl"
    wrong, right = Outcome("p019_relu", fault="wrong", error=math.inf), timed("p022_tanh", 2, peer_times={"eager": 30})
    for outcome in (timed("p022_tanh", 1), wrong, right):
        append_to_log(log, outcome)
    assert read_log(log) == {"p019_relu": wrong, "p022_tanh": right}
    assert run_field("report", "--log", log, status=1).strip() == summary([wrong, right])
    assert run_field("report", "p022_tanh", "--log", log).strip() == summary([right])
    assert "has no outcome of these" in run_field("report", "scans", "--log", log, status=1)


def test_a_problem_is_raced_by_the_worker_that_prepared_it():
    outcomes = list(supervise("abcde", ScriptedRacer, worker_count=2))
    assert [(each.problem, each.peer) for each in outcomes] == [(name, "prepared") for name in "abcde"]


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("hangs", "the first call took over 0.05 s"),
        ("dies", "the worker died with status 3"),
        ("raises", "RuntimeError: an illegal address"),
        ("loses a peer", None),
    ],
)
def test_after_trouble_a_new_worker_goes_on(name, fault):
    before, troubled, *after = supervise(["a", name, "b", "c"], ScriptedRacer, worker_count=1)
    assert (before.ratio, before.peer) == (1, "prepared")
    assert (troubled.problem, troubled.fault) == (name, fault)
    assert [(each.ratio, each.peer) for each in after] == [(1, "unprepared"), (2, "unprepared")]


def test_a_problem_that_could_not_be_prepared_still_gets_its_turn(capsys):
    outcomes = list(supervise(["dies preparing", "a"], ScriptedRacer, worker_count=1))
    assert [(each.fault, each.peer) for each in outcomes] == [(None, "unprepared"), (None, "prepared")]
    assert "preparing dies preparing: the worker died with status 4" in capsys.readouterr().err


@pytest.mark.thorough
def test_a_spec_that_does_not_build_is_left_out_of_its_library(tmp_path, monkeypatch):
    for variable in ("PYTHONPATH", "KERNLOOM_BUILD_CACHE"):
        monkeypatch.setenv(variable, environment()[variable])
    Path(environment()["KERNLOOM_BUILD_CACHE"]).parent.mkdir(parents=True, exist_ok=True)
    (folder := tmp_path / "pair").mkdir()
    good, bad = (replace(each, spec=folder / each.spec.name) for each in select(["p019_relu", "p022_tanh"]))
    shutil.copy(all_entries()[good.name].spec, good.spec)
    bad.spec.write_text(all_entries()[bad.name].spec.read_text().replace("tanh(", "tangent("))
    faults = build_libraries([good, bad], tmp_path / "libraries", tmp_path / "work", ["--target", "sim"])
    assert list(faults) == [bad.name]
    assert "tangent" in faults[bad.name]
    listing = "import pair; print([name for name in vars(pair) if name.startswith('p0')])"
    assert run(sys.executable, "-c", listing, cwd=tmp_path / "libraries").strip() == "['p019_relu']"


@pytest.mark.thorough
@pytest.mark.parametrize("name", all_entries())
def test_a_problem_is_planned(name):
    faults = Faults()
    (kernel,) = read_specs([all_entries()[name].spec], faults).kernels
    faults.raise_any()
    assert plan_kernel(kernel, parse_architectures("sm_90a")).name == name


@pytest.mark.thorough
@pytest.mark.parametrize("name", SIMULATED)
def test_a_problem_agrees_with_its_twin_on_the_simulator(name):
    pytest.importorskip("torch")
    from field.simulation import simulate

    assert simulate(all_entries()[name]).fault is None
