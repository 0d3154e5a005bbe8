import gc
import os
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from support import forking

# The tests' own MLflow clients and ONNX Runtime must not contact anyone either.
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# A thread of torch that spins, waiting for one that has no core, slows training down greatly.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
# Tests ask only a metadata service that they have started, even on a worker on AWS.
os.environ.pop("TUNEKIT_SPOT_ENDPOINT", None)
# Imports make a million objects that live for good. Python would scan them over and over.
gc.set_threshold(100_000)

WITH_A_CLUSTER = {
    "test_autoscaling",
    "test_cluster",
    "test_launching",
    "test_own_machines",
    "test_slurm",
    "test_spot_notice",
    "test_stopping",
}


def pytest_configure(config):
    stack = ExitStack()
    config.add_cleanup(stack.close)
    stack.enter_context(forking.serving())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep each file of slow tests in one process, and never run two clusters at once."""
    for item in items:
        if item.get_closest_marker("slow"):
            group = "cluster" if item.path.stem in WITH_A_CLUSTER else item.path.stem
            item.add_marker(pytest.mark.xdist_group(group))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("there is no CUDA device")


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


@pytest.fixture
def no_downloads(monkeypatch):
    """Takes the portfolio's weights to be here, for a test that builds no backbone."""
    monkeypatch.setattr("tunekit.models.portfolio.is_downloaded", bool)


@pytest.fixture(scope="module")
def sample_videos_listed_once():
    """Listing the sample's videos takes longer than training on them, and they never change."""
    from tunekit.tasks.vad import data as vad_data

    listings, list_videos = {}, vad_data.listing_of

    def listing_of(data, cache):
        if data.path:
            return list_videos(data, cache)
        if (key := repr([data, cache])) not in listings:
            listings[key] = list_videos(data, cache)
        return listings[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vad_data, "listing_of", listing_of)
        yield


@pytest.fixture(scope="module")
def host():
    """One host serves a module's tests, since each job is a fresh fork of it."""
    from tunekit.engine.host_client import HostClient

    with pytest.MonkeyPatch.context() as patch:
        forking.use_servers(patch)
        host = HostClient()
    with closing(host):
        yield host


@pytest.fixture
def fork_servers(monkeypatch):
    """Spares the commands, job hosts and followers that a test starts their imports."""
    forking.use_servers(monkeypatch)


@pytest.fixture(scope="session")
def shared_ray():
    """A Ray of two CPUs, whose workers and job hosts come from the fork servers."""
    from tunekit.engine.ray.cluster import local_ray

    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as starting:
            forking.use_servers(starting)
            stack.enter_context(local_ray(cpus=2, gpus=0))
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("TUNEKIT_TEST_DATA")
    if not folder:
        pytest.skip("TUNEKIT_TEST_DATA does not name the folder of real data")
    return Path(folder).resolve()
