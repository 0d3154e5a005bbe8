import gc
import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from support import forking

# The tests' own MLflow clients and ONNX Runtime must not contact anyone either.
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Imports make a million objects that live for good. Python would scan them over and over.
gc.set_threshold(100_000)

WITH_A_CLUSTER = {"test_cluster", "test_launching", "test_stopping"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep each file of slow tests in one process, and never run two clusters at once."""
    for item in items:
        if item.get_closest_marker("slow"):
            group = "cluster" if item.path.stem in WITH_A_CLUSTER else item.path.stem
            item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture
def tmp_path(tmp_path):
    """A job links all that is in the three folders above its own, so those are the test's too."""
    (folder := tmp_path / "a/b/c").mkdir(parents=True)
    return folder


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has a working folder and a cache of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TUNEKIT_CACHE", str(tmp_path / ".cache"))
    monkeypatch.delenv("TUNEKIT_CACHE_LIMIT", raising=False)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)


@pytest.fixture
def shared_cache(isolated, tmp_path_factory, monkeypatch):
    """Spares a test from decoding the built-in sample again."""
    monkeypatch.setenv("TUNEKIT_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(scope="session")
def fork_server_variables():
    with forking.serving() as variables:
        yield variables


@pytest.fixture
def fork_servers(fork_server_variables, monkeypatch):
    """Spares the commands, job hosts and followers that a test starts their imports."""
    for name, value in fork_server_variables.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def shared_ray(fork_server_variables):
    """A Ray of two CPUs, whose workers and job hosts come from the fork servers."""
    from tunekit.engine.ray.cluster import local_ray

    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as starting:
            for name, value in fork_server_variables.items():
                starting.setenv(name, value)
            stack.enter_context(local_ray(cpus=2, gpus=0))
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("TUNEKIT_TEST_DATA")
    if not folder:
        pytest.skip("TUNEKIT_TEST_DATA does not name the folder of real data")
    return Path(folder).resolve()
