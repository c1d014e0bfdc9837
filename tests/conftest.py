import os

import pytest

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
pytest.register_assert_rewrite("support")


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run the tests that compile the most")


def pytest_runtest_setup(item):
    if item.get_closest_marker("thorough") and not item.config.getoption("thorough"):
        pytest.skip("needs --thorough")


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    os.environ.setdefault(
        "KERNLOOM_CACHE", str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache")
    )
