import shutil
from contextlib import chdir
from types import SimpleNamespace

import pytest
from mlflow import MlflowClient


@pytest.fixture(autouse=True)
def on_shared_ray(shared_ray, fork_servers):
    """These tests run whole searches through `tunekit.search`, on one Ray."""


@pytest.fixture(autouse=True)
def blank_charts(monkeypatch):
    """Charts take most of a report's time. A module that wants them overrides this fixture."""
    blank = SimpleNamespace(svg=lambda: b"<svg/>")
    charts = "against_score curves parallel_coordinates progress seeds timeline trade_off"
    for chart in charts.split():
        monkeypatch.setattr(f"tunekit.report.charts.{chart}", lambda *_: blank)


@pytest.fixture(scope="session")
def _empty_database(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("mlflow")):
        MlflowClient(f"sqlite:///{folder}/mlflow.db")
    return folder / "mlflow.db"


@pytest.fixture
def mlflow_database(isolated, _empty_database):
    """Spares a tracked search the seconds that MLflow takes to make its tables."""
    shutil.copy(_empty_database, ".")
