"""`tune --ray` against a real Ray, whose nodes all run here, each with a cache of its own."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import yaml
from kernloom.build.sources import PACKAGE
from kernloom.tools.tune import record_winner
from kernloom.tools.workloads import runs_of
from kernloom.version import __version__
from stand_ins import timings_in
from support import SPECS, TESTS, environment, kernel_text, kernloom, plans_of, run

pytestmark = pytest.mark.thorough

# A transpose has only three candidates: 128, 256 and 512 threads.
SPEC = "version: 1\nimport: [../common/twice.yaml]\nkernels:\n" + kernel_text(
    "x: f32[M, N]", "y: f32[N, M]", "y[n, m] = twice(x[m, n])", workloads="[{M: 64, N: 64}]"
)
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps Ray from looking for an outward address
    "RAY_AUTH_MODE": "disabled",  # or else it leaves a token in the home folder
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}
SMALL = {"node_ip_address": "127.0.0.1", "object_store_memory": 80 << 20}


@pytest.fixture(scope="module")
def ray_folder():
    """Short, since it holds sockets."""
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(prefix="ray") as folder:
        for name, value in (QUIET | {"RAY_TMPDIR": folder}).items():
            patch.setenv(name, value)
        pytest.importorskip("ray")
        # Even with no dashboard and no usage statistics, this process asks the network which cloud it is in.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *arguments, **options: None)
        yield folder


@pytest.fixture(scope="module")
def head(ray_folder):
    from ray.cluster_utils import Cluster

    cluster = Cluster(enable_token_auth=False)
    prompt = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 200, "health_check_failure_threshold": 2}
    try:
        cluster.add_node(num_cpus=0, include_dashboard=False, no_monitor=True, _system_config=prompt, **SMALL)
        yield cluster
    finally:
        cluster.shutdown()


class Site:
    """A project, and the nodes that one test adds to the cluster."""

    def __init__(self, cluster, folder):
        self.cluster, self.folder, self.nodes, self.drivers = cluster, folder, {}, []
        self.spec, self.script = folder / "specs/k.yaml", folder / "script.json"
        self.cache = folder / "driver"
        for path, text in (
            (self.spec, SPEC),
            (folder / "common/twice.yaml", "version: 1\nfunctions:\n  twice(v): 2 * v"),
        ):
            path.parent.mkdir()
            path.write_text(text)

    def add(self, name, cpus=0, cards=(), **variables):
        home = self.folder / name
        home.mkdir()
        (home / "cards").write_text(" ".join(cards))
        shared = environment()
        own = {
            "STAND_IN_NODE": str(home),
            "KERNLOOM_CACHE": str(home),
            "KERNLOOM_BUILD_CACHE": shared["KERNLOOM_BUILD_CACHE"],  # or else each node compiles the simulator
            "PYTHONPATH": os.pathsep.join([str(TESTS / "tools"), shared["PYTHONPATH"]]),
            "CUDA_VISIBLE_DEVICES": "0,1",
        }
        self.nodes[name] = self.cluster.add_node(
            num_cpus=cpus, num_gpus=len(cards), node_name=name, env_vars=own | variables, **SMALL
        )

    def kill(self, name):
        self.cluster.remove_node(self.nodes.pop(name), allow_graceful=False)

    def command(self, script, *options):
        self.script.write_text(json.dumps(script))
        tune = ["tune", self.spec, "--ray", self.cluster.address, *options]
        return list(map(str, [sys.executable, TESTS / "tools/stand_ins.py", self.script, *tune]))

    def tune(self, script, *options, status=0):
        return run(*self.command(script, *options), status=status, KERNLOOM_CACHE=str(self.cache))

    def start(self, script):
        driver = subprocess.Popen(
            self.command(script, "--timeout", 300),  # the test ends each hang itself
            env=environment(KERNLOOM_CACHE=str(self.cache)),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.drivers.append(driver)
        return driver

    def timings(self, **wanted):
        return [timing for timing in timings_in(self.folder) if wanted.items() <= timing.items()]

    def winners(self):
        entries = yaml.safe_load(self.spec.with_suffix(".tuned.yaml").read_text())["tuned"]["k"]
        entries = entries if isinstance(entries, list) else [entries]
        return {entry["arch"]: (entry["device"], entry["schedule"][0]["threads"]) for entry in entries}


@pytest.fixture
def site(head, tmp_path):
    site = Site(head, tmp_path)
    yield site
    for driver in site.drivers:
        driver.kill()
        driver.wait()
    for name in list(site.nodes):
        site.kill(name)


def wait_until(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_a_mixed_cluster_tunes_each_architecture_past_bad_candidates(site):
    site.add("builder", cpus=2)
    site.add("hopper", cards=["H100"])
    site.add("ampere", cards=["A100", "A100"])
    record_winner(next(runs_of(plans_of(site.spec)["k"])), {"threads": 128}, "sm_89", "L4")
    script = {"H100": {128: "raises", 256: 1.5, 512: 1.2}, "A100": {128: "hangs", 256: "kills its worker", 512: 1.3}}
    printed = site.tune(script, "--timeout", 40)

    assert "k M=64 N=64 on sm_90a: {'threads': 256} is 1.500 times as fast" in printed
    assert site.winners() == {"sm_89": ("L4", 128), "sm_90a": ("H100", 256), "sm_80": ("A100", 512)}
    assert kernloom("validate", site.spec, "--arch", "sm_80,sm_89,sm_90a") == "1 kernel is valid\n"
    for timing in site.timings():
        assert timing["arch"] == {"hopper": "sm_90a", "ampere": "sm_80"}[timing["node"]]
        assert all(Path(folder).is_relative_to(site.folder / timing["node"]) for folder in timing["folders"])
        assert not is_running(timing["process"])

    assert "could not be timed: the driver is too old" in printed
    assert "did not finish in 40 s" in printed
    assert "{'threads': 256} could not be timed: its worker was lost at each of 3 tries" in printed
    assert len(site.timings(node="ampere", threads=256)) == 3


def test_finished_timings_outlive_an_interrupt_and_lost_nodes(site):
    site.add("first", cpus=2, cards=["H100", "H100"])
    stalling = {"H100": {128: 1.4, 256: 1.2, 512: "hangs"}}
    driver = site.start(stalling)
    wait_until(lambda: site.timings(threads=512) and len(list(site.cache.glob("builds/*/*.speed"))) == 2)
    driver.send_signal(signal.SIGINT)
    assert (driver.communicate()[0].splitlines()[1:], driver.returncode) == (["interrupted"], 130)
    wait_until(lambda: not is_running(site.timings(threads=512)[0]["process"]))

    driver = site.start(stalling)
    wait_until(lambda: len(site.timings(threads=512)) == 2)
    site.kill("first")
    printed, _ = driver.communicate()
    assert driver.returncode == 1
    assert "is not tuned: no node with the H100 (sm_90) is left\n  fix: " in printed, printed
    assert "Traceback" not in printed

    site.add("steady", cpus=1, cards=["H100"])
    site.add("doomed", cards=["H100"])
    driver = site.start({"steady": {128: 1.4, 256: 1.2, 512: 0.5}, "doomed": dict.fromkeys((128, 256, 512), "hangs")})
    wait_until(lambda: site.timings(node="doomed") or driver.poll() is not None)
    site.kill("doomed")
    printed, _ = driver.communicate()
    assert driver.returncode == 0, printed
    assert "an unfinished run left 2 timings" in printed
    assert "the candidate" not in printed
    done = sorted((timing["rounds"], timing["threads"]) for timing in site.timings(node="steady"))
    assert done == [(2, 512), (10, 128), (10, 256), (10, 512)]
    assert site.winners() == {"sm_90a": ("H100", 128)}
    assert list(site.cache.glob("builds/*/*.*")) == []


def test_a_cluster_without_a_gpu_is_refused(site):
    printed = kernloom("tune", site.spec, "--ray", site.cluster.address, status=1)
    assert "error: the cluster has no GPU\n  fix: " in printed


def test_each_unfit_node_is_named_with_its_cure(site):
    for name, version in (("older", "0.0.9"), ("edited", __version__)):
        package = site.folder / f"{name}-packages/kernloom"
        shutil.copytree(PACKAGE, package)
        (package / "version.py").write_text(f"__version__ = {version!r}\n")
        site.add(name, cpus=1, PYTHONPATH=os.pathsep.join([str(package.parent), environment()["PYTHONPATH"]]))
    site.add("bare", cpus=1, cards=["H100"], CUDA_HOME=str(site.folder), CUDA_VISIBLE_DEVICES="99")
    printed = kernloom("tune", site.spec, "--ray", site.cluster.address, status=1)
    wanted = [
        f"is left out: it has Kernloom 0.0.9\n  fix: install this Kernloom {__version__}",
        f"is left out: its Kernloom {__version__} has other files",
        f"will not compile: CUDA_HOME is {site.folder}, but there is no",
        "will not time: Ray counts a GPU there, but NVIDIA's driver finds none",
        "error: the cluster has no GPU that Kernloom can use",
    ]
    assert [line for line in wanted if line not in printed] == []


def test_a_wrong_address_is_named(ray_folder):
    impatient = {"RAY_py_gcs_connect_timeout_s": "1", "RAY_gcs_rpc_server_connect_timeout_s": "1"}
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unanswered.getsockname()[1]}"
        printed = kernloom("tune", SPECS / "signals.yaml", "--ray", address, status=1, **impatient)
    assert f"error: cannot join a Ray cluster at `{address}`" in printed
    assert "fix: on one of its nodes, give the HOST:PORT" in printed
