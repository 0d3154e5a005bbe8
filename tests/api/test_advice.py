"""The report's advice, followed word for word."""

import html
import json
import re
import shlex

from support import own_spec
from typer.testing import CliRunner

import tunekit
from tunekit.cli.main import app
from tunekit.driver.specs import read_spec
from tunekit.spec.space import searched


def test_the_advice_comes_first_and_its_commands_can_be_pasted():
    space = {"x": {"uniform": [0.1, 0.4], "default": 0.2}}
    space["kind"] = {"choice": {"only": {"z": {"int": [2, 9], "default": 9}}}}
    search = {"trials": 5, "epochs": 1, "sampler": "random", "confirm": False}
    search["try_first"] = {"x": 0.4}
    found = tunekit.search(own_spec("Curve", space, **search), out="my runs/it's")
    top = found.report.read_text().partition("<h2")[0]
    confirm, widen, narrow = map(html.unescape, re.findall(r'"command">(.*?)</pre>', top))
    assert "The best x, 0.4, is at the top" in top

    def paste(command):
        words = [*shlex.split(command)[1:], "--json"]
        return json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)

    assert paste(f"{confirm} search.confirm.top=1")["best"]["confirmed"]["seeds"] == [1, 2, 3]
    assert len(paste(f"{widen} search.confirm=false")["trials"]) == 10
    wider = read_spec(found.folder / "spec.yaml").space
    assert [each.high for each in searched(wider).values()] == [0.48, 11]
    assert paste(f"{narrow} search.trials=1")["name"] == "test-narrowed"
