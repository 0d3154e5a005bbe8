"""One trainer for each way of bringing one's own code. All of them train the same `Model`."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import tunekit
from support import own_spec
from support.trainers import true_score
from tunekit.ledger.events import JobStarted
from tunekit.ledger.log import LedgerReader


@dataclass(frozen=True)
class Way:
    entry: dict
    """The spec's `task` or `command`."""
    pauses: bool = False
    has_space: bool = True
    metric: str = "score"

    def spec(self, tracking=False, **search):
        """Copy the trainers into the working folder, and return a spec."""
        for file in Path(__file__).parent.glob("[!_]*.py"):
            shutil.copy(file, ".")
        spec = own_spec(
            "", None, tracking, **{"trials": 7, "epochs": 9, "metric": self.metric} | search
        )
        del spec["task"]
        return spec | self.entry | ({} if self.has_space else {"space": {}})


LIGHT = {
    "script": Way({"command": "python -S script.py {args} --epochs {epochs}"}),
    "function": Way({"task": "functions.py:pausing"}, pauses=True),
    "tune function": Way({"task": "for_tune.py:function"}, pauses=True),
    "tune class": Way({"task": "for_tune.py:Class"}, pauses=True),
    "optuna": Way({"task": "functions.py:objective"}, has_space=False),
}
HEAVY = {
    "lightning": Way({"task": "for_lightning.py:train"}, pauses=True),
    "lightning script": Way({"command": "python for_lightning.py {x}"}, pauses=True),
    "hugging face": Way({"task": "for_transformers.py:train"}, pauses=True, metric="eval_score"),
}


def check_scores_and_files(result, files=None):
    """Assert what every way promises of a finished search, which is given as plain data."""
    for trial in result["trials"]:
        assert trial["state"] in ("complete", "pruned"), trial["error"]
        assert abs(trial["value"] - true_score(trial["params"]["x"], trial["epochs"])) < 1e-6
    best = result["best"]
    winner = result["trials"][best["number"]]
    assert (winner["state"], winner["epochs"]) == ("complete", result["epochs"])
    assert best["value"] == best["last_value"] == max(t["value"] for t in result["trials"])
    files = files or Path(result["folder"], "winner")
    assert float((files / "model.txt").read_text()) == best["params"]["x"]
    assert "model.txt" in best["files"]
    assert not Path("model.txt").exists() and not Path("epochs.txt").exists()


def check_a_whole_search(way):
    """Assert the scores, the pruning, the isolation and the winner's files, and train it again."""
    result = tunekit.search(way.spec())
    check_scores_and_files(result.to_dict())
    assert result.best.number and result.counts()["pruned"]
    x, folder = result.best.params["x"], result.folder
    assert (folder / "winner/epochs.txt").read_text().splitlines() == [
        f"{x} {epoch}" for epoch in range(1, 10)
    ]
    starts = [e for e in LedgerReader(folder / "ledger").read() if isinstance(e, JobStarted)]
    assert any(each.start for each in starts) == way.pauses
    assert any(name.startswith("checkpoint") for name in result.best.files) == way.pauses
    again = tunekit.train(folder)
    assert (again.best.params, again.best.value) == (result.best.params, result.best.value)
    assert again.best.files == result.best.files
