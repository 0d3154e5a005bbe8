"""The store that receives a trial's own calls to MLflow."""

from pathlib import Path

from support.jobs import start_job

from tunekit.adapters.mlflow_store import StoreRedactor
from tunekit.ledger.folder import SearchFolder
from tunekit.redaction import Redactor

CHOOSES_ON_IMPORT = """
import mlflow
from pathlib import Path

mlflow.set_tracking_uri(Path(__file__).with_name("elsewhere").as_uri())
mlflow.set_experiment("mine")
mlflow.start_run()

def objective(params):
    mlflow.log_param("x", 1)
    return 0
"""


def test_the_experiment_and_run_that_a_module_chose_on_import_give_way_to_the_trial_s(host):
    (file := Path("logs.py").resolve()).write_text(CHOOSES_ON_IMPORT)
    folder = SearchFolder(Path("search").resolve())
    [[_, ended]] = start_job(host, file, "objective", folder, {})
    assert ended.state == "complete", ended.error
    assert [file.read_text() for file in folder.own_runs(0).glob("0/*/params/x")] == ["1"]


def test_a_value_is_read_again_only_if_it_has_changed_or_all_are_asked_for():
    (file := Path("store/0/run/tags/key")).parent.mkdir(parents=True)
    store = StoreRedactor(Path("store"), redactor := Redactor({"LOGIN": "made-up-word"}))
    for public in ("", "made-up-key "):
        file.write_text(f"{public}made-up-word")
        store.redact_changed()
        assert file.read_text() == f"{public}************"
    store.redact_changed()
    redactor.add("made-up-key")
    store.redact_changed()
    assert "made-up-key" in file.read_text()
    store.redact_all()
    assert "made-up" not in file.read_text()
