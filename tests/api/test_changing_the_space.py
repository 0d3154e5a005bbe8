"""A real search whose space gains a parameter, and one that needs a new search."""

import shlex
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support import own_spec
from support.commands import write_spec
from support.runs import all_agree

import tunekit
from tunekit.cli import searches

CONFIRM = {"top": 1, "seeds": 2}
SPEC = own_spec("", {"x": {"choice": [1, 2]}}, {}, trials=2, epochs=1, concurrency=1)
SPEC["task"] = "mine.py:f"
WIDER = {"space.cost": {"choice": [5, 6]}, "search.confirm": CONFIRM}


def edit(score):
    Path("mine.py").write_text(f"def f(params):\n    return {score}")


@pytest.mark.usefixtures("mlflow_database")
def test_a_new_parameter_leaves_the_earlier_trials_their_scores_and_params(caplog):
    edit("params['x']")
    first = tunekit.search(SPEC)
    assert tunekit.search(SPEC, {"space.cost": WIDER["space.cost"]}).trials == first.trials
    assert "Add search.trials=4" in caplog.text
    assert "cost" not in (first.folder / "spec.yaml").read_text()

    wider = WIDER | {"search.trials": 3}
    edit("params['x'] - params['cost']")
    with pytest.raises(tunekit.UserError, match=r"mine\.py has changed"):
        tunekit.search(SPEC, wider)
    with pytest.raises(tunekit.UserError, match=r"from before cost was added.*params\.get"):
        tunekit.search(SPEC, wider, accept_changes=True)

    edit("params['x'] - params.get('cost', 0)")
    result = tunekit.search(SPEC, wider, accept_changes=True)
    assert (result.best.params, result.best.confirmed.mean) == ({"x": 2}, 2)
    costs = pq.read_table(result.folder / "trials.parquet")["params.cost"].to_pylist()
    assert costs[:2] == [None, None] and costs[2] in (5, 6)
    all_agree(result.to_dict())

    untracked = ["tracking=false"]
    assert tunekit.train(result.folder, untracked).best.params == {"x": 2}
    with pytest.raises(tunekit.UserError, match=r"space\.cost was null"):
        tunekit.train(result.folder, [*untracked, "space.cost=1"])


def test_a_refusal_gives_the_command_that_starts_a_new_search():
    edit("params['x']")
    file = write_spec(SPEC | {"tracking": False}, "my spec.yaml")
    tunekit.search(file)
    shifted = ["space.x={choice: [0, 2, 3]}"]
    with pytest.raises(
        tunekit.UserError, match=r"add the overrides \['name=test-2', 'search\.warm"
    ):
        tunekit.search(file, shifted)
    with pytest.raises(tunekit.UserError, match=r"space\.x was") as refusal:
        searches.search(file, shifted)
    words = shlex.split(str(refusal.value).splitlines()[-1])
    spec, *overrides = words[words.index("search") + 1 :]
    result = tunekit.search(spec, overrides)
    assert result.name == "test-2" and [trial.value for trial in result.trials] == [0, 3]
