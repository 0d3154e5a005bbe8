"""Ray runs a submitted job in a folder that it deletes, so nothing lasting may go there."""

from pathlib import Path

import pytest
from support import own_spec

import tunekit
from tunekit.tracking.stores import resolve_uri


@pytest.fixture(autouse=True)
def job_folder(tmp_path, monkeypatch):
    folder = tmp_path / "ray/session_1/runtime_resources/working_dir_files/_ray_pkg_1"
    folder.mkdir(parents=True)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))


def test_mlflow_s_default_database_is_in_the_home_folder(tmp_path):
    assert resolve_uri(None) == f"sqlite:///{tmp_path}/home/mlflow.db"


def test_a_search_that_tracked_into_the_job_s_folder_goes_on_in_the_home_folder(tmp_path):
    remembered = f"sqlite:///{Path.cwd()}/mlflow.db"
    assert resolve_uri(None, remembered) == f"sqlite:///{tmp_path}/home/mlflow.db"


def test_a_database_in_the_job_s_folder_is_refused_before_the_first_trial(tmp_path):
    spec = own_spec("plain", tracking={"uri": "sqlite:///mlflow.db"})
    with pytest.raises(tunekit.UserError, match=r"which Ray deletes.*~/mlflow\.db"):
        tunekit.search(spec, out=tmp_path / "search")
    assert not (tmp_path / "search").exists() and not list(Path().iterdir())
