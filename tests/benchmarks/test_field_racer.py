"""The field race's checking and timing, on a pretended GPU whose clock moves only as each call says."""

import sys
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")
method = pytest.importorskip("method")
racer = pytest.importorskip("field.racer")

NAME = "clip_grad_norm"  # it has an output, an update and a scalar
EAGER_US, COMPILED_US = 300, 200


class PretendedGpu:
    """Stands for torch.cuda."""

    def __init__(self):
        self.now_us, self.capturing, self.replayed = 0, None, set()

    def taking(self, us, function):
        def call(**arguments):
            if self.capturing is None:
                self.now_us += us
            else:
                self.capturing.append(us)
            return function(**arguments)

        return call

    def CUDAGraph(self):
        calls = []

        def capture_begin():
            assert self.capturing is None
            self.capturing = calls

        def capture_end():
            self.capturing = None

        def replay():
            self.now_us += sum(calls)
            self.replayed.update(calls)

        return SimpleNamespace(capture_begin=capture_begin, capture_end=capture_end, replay=replay)

    def Event(self, enable_timing):
        event = SimpleNamespace()
        event.record = lambda: setattr(event, "us", self.now_us)
        event.elapsed_time = lambda later: (later.us - event.us) / 1000
        return event

    def synchronize(self):
        assert self.capturing is None


@pytest.fixture
def gpu(monkeypatch):
    pretended = PretendedGpu()
    for name in ("CUDAGraph", "Event", "synchronize"):
        monkeypatch.setattr(torch.cuda, name, getattr(pretended, name))
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: None)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda: SimpleNamespace(L2_cache_size=100))
    monkeypatch.setattr(method, "REST_SECONDS", 0)
    return pretended


def clip(limit, grad):
    norm = grad.float().norm()
    grad *= limit / norm
    return norm


@pytest.fixture
def race(gpu, monkeypatch, tmp_path):
    """Races a function as the library's kernel."""
    problem = racer.all_problems()[NAME]

    def make(**sizes):
        arguments, twin = problem.make(**sizes)
        return arguments, gpu.taking(EAGER_US, twin)

    def run(kernel, quick=False, vendor=None):
        small = replace(problem, make=make, full=problem.small, vendor=vendor)
        monkeypatch.setitem(racer.all_problems(), NAME, small)
        monkeypatch.setitem(sys.modules, "llm", SimpleNamespace(**({NAME: kernel} if kernel else {})))
        own = racer.GpuRacer(tmp_path, quick, lambda activity, seconds: nullcontext())
        own.prepare(NAME)
        return own.race(NAME)

    monkeypatch.setattr("field.twins.tensors.DEVICE", "cpu")  # a real GPU could not start beside the pretended one
    monkeypatch.setattr(torch, "compile", lambda twin, dynamic: gpu.taking(COMPILED_US, clip))
    monkeypatch.setattr(racer, "set_up_worker", lambda libraries: None)
    return run


def test_the_fastest_peer_sets_the_ratio(gpu, race):
    outcome = race(gpu.taking(50, clip), vendor=lambda arguments: gpu.taking(250, lambda: None))
    assert (outcome.fault, outcome.peer, outcome.quick) == (None, "compile", False)
    assert (outcome.ratio, outcome.ours_us, outcome.peer_us) == pytest.approx((4, 50, COMPILED_US))
    assert outcome.peer_times == pytest.approx({"eager": EAGER_US, "compile": COMPILED_US, "vendor": 250})


def test_a_peer_that_cannot_be_captured_is_passed_over(gpu, race):
    def refuse_capture():
        if gpu.capturing is not None:
            raise RuntimeError("not in a graph")

    outcome = race(gpu.taking(50, clip), vendor=lambda arguments: refuse_capture)
    assert outcome.peer_faults == {"vendor": "RuntimeError: not in a graph"}
    assert outcome.ratio == pytest.approx(4)


@pytest.mark.parametrize("quick", [False, True])
def test_a_very_slow_kernel_is_timed_by_one_call(gpu, race, quick):
    assert race(gpu.taking(20_000, clip), quick).ours_us == pytest.approx(20_000)
    assert 20_000 not in gpu.replayed


def test_a_quick_race_runs_no_peer(gpu, race, monkeypatch):
    monkeypatch.delattr(torch, "compile")
    outcome = race(gpu.taking(50, clip), quick=True)
    assert outcome.quick
    assert outcome.ratio == pytest.approx(racer.all_entries()[NAME].peer_us / 50)
    assert gpu.replayed == {50}


@pytest.mark.parametrize(
    ("kernel", "fault"),
    [
        pytest.param(lambda limit, grad: 2 * clip(limit, grad), "wrong, with an error of 1 ", id="output"),
        pytest.param(lambda limit, grad: clip(limit, grad.clone()), "wrong", id="update"),
        pytest.param(lambda limit, grad: clip(limit, grad) * torch.nan, "wrong, with an error of inf", id="nan"),
        pytest.param(lambda limit, grad: clip(limit, grad)[None], "could not be compared", id="shape"),
    ],
)
def test_a_wrong_kernel_is_found_out_and_still_timed(gpu, race, kernel, fault):
    outcome = race(gpu.taking(50, kernel))
    assert outcome.fault.startswith(fault)
    assert outcome.ratio == pytest.approx(4)


def test_a_kernel_that_was_not_built_fails(race):
    assert race(None).fault == "not in the library `llm`"
