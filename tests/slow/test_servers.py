import json
from pathlib import Path

import pytest
from support import own_spec
from support.clusters import free_port
from support.commands import answer, run, ui, write_spec
from support.runs import artifacts, mirrored

pytestmark = pytest.mark.slow


def test_the_ui_opens_the_searchs_store_and_serves_as_a_tracking_server(monkeypatch):
    port = free_port()
    server = f"http://127.0.0.1:{port}"
    first = json.loads(run("search", write_spec(own_spec("plain", tracking={})), "--json").stdout)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    spec = own_spec("Tested", tracking={"uri": f"http://me:secret@127.0.0.1:{port}"})
    arguments = "search", write_spec(spec | {"name": "remote"}), "--json"
    unheard = run(*arguments)
    assert unheard.returncode == 0 and "MLflow is behind" in unheard.stderr

    with ui(first["folder"], port) as url:
        assert url.startswith(f"{server}/#/experiments/")
        assert answer(f"{server}/api/2.0/mlflow/runs/get?run_id={first['run_id']}")
        second = json.loads(run(*arguments).stdout)
        client, _, children = mirrored(second)
        assert "checkpoint" in artifacts(client, children[second["best"]["number"]])
    assert second["tracking_uri"] == server and "secret" not in unheard.stderr
    assert not any(b"secret" in f.read_bytes() for f in Path("runs").rglob("*") if f.is_file())
