import json
from pathlib import Path

from support.building import ROUNDS
from support.images import partly_labelled
from typer.testing import CliRunner

import tunekit
from tunekit.cli.main import app


def test_the_command_goes_by_a_search_s_winner():
    partly_labelled(Path("photos"))
    space = {"heuristic": "coreset", "lr": {"choice": [1e-9, 5e-3]}, "passes": 20}
    space |= {"min_batches": 8, "batch_size": 8}
    spec = {"task": "active_learning", "space": ROUNDS | space, "tracking": False}
    budget = {"data.first_labels": 4, "data.label_budget": 8, "search.epochs": 2}
    budget |= {"search.sampler": "grid", "search.scheduler": "none"}
    result = tunekit.search(spec, budget | {"search.trials": 2}, out="found")
    assert result.best.number == 1
    assert result.best.test["acc1"] > 0 and result.best.findings.keys() == {"Random", "Saved"}
    command = ["query", "found", "--data", "photos", "-n", "3"]
    assert "3 by coreset, with 9 labelled and 9 left" in CliRunner().invoke(app, command).stdout
    changed = CliRunner().invoke(app, [*command, "space.heuristic=bald", "--json"])
    found = json.loads(changed.stdout)
    assert found["heuristic"] == "bald"
    assert all(
        Path(item["name"]).name.split("-")[0] == item["prediction"] for item in found["items"]
    )
