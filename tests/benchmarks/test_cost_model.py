"""The cost model's regret on the recorded timings, and its recorder and fitter on made-up ones."""

import io
import itertools
import shutil
import sys

import numpy as np
import pytest
from kernloom.hardware.architectures import HOPPER
from kernloom.tools.cards import Card, usual_card
from support import ROOT, SPECS, built, run

pytest.importorskip("torch")
pytest.importorskip("scipy")

from cost_model import fit, record
from cost_model.model import Questions, asked_at, dry_linear
from cost_model.rates import HEADER, read_rates, write_rates
from cost_model.regret import is_held_out, load_measurements, regret_of
from cost_model.timings import RECORDED, BadTimings, Size, Split, Timing, head_text, read_timings, row_text
from kernloom.tools.call_values import run_at
from test_field_racer import gpu  # noqa: F401

H100 = usual_card(HOPPER)
SIZES = list(itertools.islice(record.random_sizes(0), 60))
PERTURBED = {"mma_overhead_columns": 3, "per_result_byte": 0.4, "per_byte_from_busy_l2": 1.8, "per_split_element": 2.5}


@pytest.fixture(scope="module")
def questions():
    return Questions.about([(size, H100) for size in SIZES])


def write_synthetic(path, questions, factors, noise):
    """The model's own times under other constants, for the launches that today's constants make."""
    present = read_rates()
    _, splits = questions.estimates(present)
    times, _ = questions.estimates({name: value * factors.get(name, 1) for name, value in present.items()}, splits)
    times = (times + 1.5) * np.exp(np.random.default_rng(0).normal(0, noise, times.shape))
    text = head_text("synthetic, not a measurement", H100.clusters, questions.tilings)
    for size, own_times, own_splits in zip(SIZES, times, splits, strict=True):
        timings = [Timing(time, Split(*split)) for time, split in zip(own_times, own_splits, strict=True)]
        text += row_text(size, dict(zip(questions.tilings, timings, strict=True)), questions.tilings)
    path.write_text(text)
    return path


def test_the_model_chooses_well_on_the_recorded_timings():
    regret = regret_of(load_measurements([RECORDED]), read_rates())
    assert regret.sizes >= 40
    assert (regret.mean < 1.02, regret.worst < 1.25, regret.untimed) == (True, True, 0), regret


def test_the_fitters_model_is_the_launchers(questions):
    plan, launcher = dry_linear()
    estimates, splits = questions.estimates(read_rates())
    for size, own_estimates, own_splits in zip(SIZES[:8], estimates, splits, strict=False):
        offers = launcher.call(run_at(plan, size._asdict()), HOPPER, H100).choices[0].offers[:-1]  # then slices
        assert [offer.estimate.microseconds for offer in offers] == pytest.approx(own_estimates, rel=1e-12)
        assert [offer.split for offer in offers] == list(own_splits[:, 0])
    assert np.array_equal(questions.estimates(read_rates(), splits)[0], estimates)


def test_regret_is_the_chosen_time_over_the_best(questions, tmp_path):
    measurements = load_measurements([write_synthetic(tmp_path / "synthetic.tsv", questions, {}, noise=0)])
    assert regret_of(measurements, read_rates()).worst == 1
    times = measurements.microseconds
    times[7, times[7].argmax()] = times[7].min() / 1.6
    regret = regret_of(measurements, read_rates())
    assert (regret.worst, regret.mean) == pytest.approx((1.6, 1 + 0.6 / len(SIZES)))
    assert (regret.worst_size, regret.untimed) == (SIZES[7], 0)


def test_the_fitter_finds_perturbed_constants_in_synthetic_timings(questions, tmp_path):
    table = write_synthetic(tmp_path / "synthetic.tsv", questions, PERTURBED, noise=0.003)
    header = shutil.copyfile(HEADER, tmp_path / "cost_rates.h")
    assert fit.refit([table], header, write=True) == 0
    present, fitted = read_rates(), read_rates(header)
    assert {name: fitted[name] / present[name] for name in PERTURBED} == pytest.approx(PERTURBED, rel=0.2)
    assert fitted["per_epilogue_operation"] == pytest.approx(present["per_epilogue_operation"], rel=0.05)
    fitted_on, held_out = load_measurements([table]).fitted_and_held_out()
    assert all(map(is_held_out, held_out.sizes))
    assert not any(map(is_held_out, fitted_on.sizes))
    assert regret_of(held_out, fitted).mean < 1.005 < regret_of(held_out, present).mean


def test_constants_that_choose_worse_are_not_written(questions, tmp_path, monkeypatch):
    table = write_synthetic(tmp_path / "synthetic.tsv", questions, {}, noise=0)
    header = shutil.copyfile(HEADER, tmp_path / "cost_rates.h")
    monkeypatch.setattr(fit, "fit", lambda measurements, start: {**start, "mma_overhead_columns": 500})
    assert fit.refit([table], header, write=True) == 1
    assert header.read_text() == HEADER.read_text()


def test_writing_changes_only_the_values(tmp_path):
    header = shutil.copyfile(HEADER, tmp_path / "cost_rates.h")
    write_rates(read_rates() | {"per_product_byte": 1.234e-9}, header)
    lines = zip(HEADER.read_text().splitlines(), header.read_text().splitlines(), strict=True)
    assert [new for old, new in lines if new != old] == [
        "KL_RATE per_product_byte = 1.234e-09;  // for each row, column and byte of K"
    ]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("# card", "card", "does not begin with a card"),
        ("\t1.00\n", "\n", ":4: a row has three sizes and"),
        ("\t1.00\n", "\tfast\n", "`fast` is not a time"),
        ("\t1.00\n", "\t1.00/8x4\n", "a split that it cannot take"),
        ("\twgmma_", "\tformer_", "has tilings that it lacks"),
        ("", "", "1 sizes are too few"),
    ],
)
def test_bad_timings_are_refused(questions, tmp_path, old, new, cause):
    row = row_text(SIZES[0], dict.fromkeys(questions.tilings, Timing(1, Split())), questions.tilings)
    table = tmp_path / "bad.tsv"
    table.write_text((head_text("made up", H100.clusters, questions.tilings) + row).replace(old, new, 1))
    with pytest.raises(BadTimings, match=cause):
        load_measurements([table]).fitted_and_held_out()


@pytest.mark.parametrize(("depth", "splits"), [(128, False), pytest.param(2048, True, marks=pytest.mark.thorough)])
def test_the_recorder_on_the_simulator_with_a_pretended_clock(gpu, tmp_path, depth, splits):  # noqa: F811
    linear, size, text = record.Linear(built(SPECS)), Size(8, 64, depth), io.StringIO()
    real_call = linear.call

    def call(schedule, *tensors, report=0):
        """Only the calls that ask for a report need to run."""
        if report:
            real_call(schedule, *tensors, report=report)
        gpu.taking(1000 + 50 * schedule, lambda: None)()

    linear.call = call
    assert record.record(linear, [size, size], "pretended", text, seconds=0) == 1
    (tmp_path / "pretended.tsv").write_text(text.getvalue())
    timings = read_timings(tmp_path / "pretended.tsv")
    assert (timings.card, timings.clusters) == ("pretended", (4, 2, 1, 1, 1, 1, 1, 1))
    assert list(timings.rows[0][1]) == list(asked_at(size, Card("simulator", timings.clusters)))

    measured = load_measurements([tmp_path / "pretended.tsv"])
    assert list(measured.microseconds[0]) == [1000 + 50 * number for number in range(len(measured.questions.tilings))]
    assert np.array_equal(measured.splits, measured.questions.estimates(read_rates())[1])
    assert (measured.splits.max() > 1) == splits


@pytest.mark.thorough
def test_the_recorder_needs_nothing_of_the_generator():
    script = "import sys, cost_model.record; print(sorted({'kernloom', 'scipy', 'jsonschema'} & set(sys.modules)))"
    assert run(sys.executable, "-c", script, cwd=ROOT / "benchmarks").strip() == "[]"
