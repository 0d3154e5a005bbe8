"""Each folder in `tests/stored` is as a release left it, and is never written again."""

import json
import re
import shutil
from pathlib import Path

import pytest
from support import ROOT
from support.runs import all_agree

import tunekit

STORED = sorted(path.parent for path in (ROOT / "tests/stored").glob("*/search"))


@pytest.fixture
def blank_charts():
    """These reports have their charts."""


@pytest.fixture(params=STORED, ids=lambda path: path.name)
def expected(request):
    shutil.copy(ROOT / "tests/stored/trainer.py", ".")
    shutil.copytree(request.param, ".", dirs_exist_ok=True)  # It may bring its own trainer.
    return json.loads(Path("result.json").read_text())


@pytest.mark.usefixtures("mlflow_database")
def test_it_opens_whole_and_goes_on(expected):
    shown = tunekit.show("search").to_dict()
    for then, now in zip(expected["trials"], shown["trials"], strict=True):
        assert now | then == now
    assert (shown["status"], shown["best"]["test"]) == ("finished", expected["best"]["test"])
    assert "Winner" in tunekit.write_report("search").read_text()

    keys = ["task=trainer.py:Trainer", "search.trials=12", "tracking={}"]
    result = tunekit.search("search/spec.yaml", keys, out="search")
    assert len(result.trials) == 12 and result.best.value >= expected["best"]["value"]
    assert all(t.value == t.params["x"] * t.epochs for t in result.trials if t.state != "failed")
    all_agree(result.to_dict())


def test_a_newer_format_is_refused_and_left_alone(expected):
    file = Path("search/ledger/000001.jsonl")
    file.write_text(newer := re.sub(r'"format": \d+', '"format": 99', file.read_text(), count=1))
    with pytest.raises(tunekit.UserError, match="in format 99; upgrade"):
        tunekit.show("search")
    assert file.read_text() == newer
