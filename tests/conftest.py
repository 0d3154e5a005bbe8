import os
from pathlib import Path

import pytest

# The tests' own MLflow clients and ONNX Runtime must not contact anyone either.
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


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
def shared_ray():
    from tunekit.engine.ray.cluster import local_ray

    with local_ray(cpus=2, gpus=0):
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("TUNEKIT_TEST_DATA")
    if not folder:
        pytest.skip("TUNEKIT_TEST_DATA does not name the folder of real data")
    return Path(folder).resolve()
