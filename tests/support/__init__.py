"""What several test modules share."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TRAINERS = Path(__file__).with_name("trainers.py")
HABITS = Path(__file__).with_name("habits.py")


def own_spec(trainer, space=None, tracking=False, **search):
    """A spec for one of `trainers.py`, which score best at x = 0.7."""
    return {
        "name": "test",
        "task": f"{TRAINERS}:{trainer}",
        "space": {"x": {"uniform": [0, 1], "default": 0.1}} | (space or {}),
        "search": {"metric": "score", "mode": "max", "trials": 6, "epochs": 3} | search,
        "tracking": tracking,
    }


def copy_trainers_for_logical_gpus(name="mine.py"):
    """They take a GPU that exists only in Ray's count for one that they can use."""
    pretence = "worker.claim_gpu = worker.take_peak_share = lambda *share: None"
    Path(name).write_text(f"{TRAINERS.read_text()}\nfrom tunekit.engine import worker\n{pretence}")
