from pathlib import Path

import pytest

import tunekit
from tunekit.driver.specs import read_spec

SCRIPT = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("-b", "--batch-size", type=int, default=64)
parser.add_argument("--test-batch-size", type=int, default=1000)
parser.add_argument("--learning-rate", type=float, default=2 / 100, help="(default: %(default)s)")
parser.add_argument("--optimizer", choices=["sgd", "adam"], default="adam")
parser.add_argument("--dropout", type=float, help="[0<=x<=0.2]")
parser.add_argument("--warmup-epochs", type=int, default=1)
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--momentum", type=float, default=0.9)
parser.add_argument("--no-cuda", action="store_true")
parser.add_argument("--save-model", action="store_true")
args = parser.parse_args()
for _ in range(args.epochs):
    print(f"train_loss: {1} val_acc: {args.learning_rate}")
"""


@pytest.mark.usefixtures("fork_servers")
def test_a_draft_has_the_script_s_defaults_and_runs():
    Path("train.py").write_text(SCRIPT)
    file = tunekit.init("python train.py --momentum 0.5", out="specs/train.yaml")
    spec = read_spec(file)
    defaults = {"batch_size": 64, "learning_rate": 0.02, "optimizer": "adam", "dropout": 0.1}
    assert spec.space.baseline() == defaults and spec.search.epochs == 2
    assert spec.task.words[-1] == "--save-model" and "--no-cuda" not in spec.task.words
    assert "Not searched: --test-batch-size, --warmup-epochs\n" in file.read_text()
    assert "val_acc 0.02" in tunekit.check(file).training


def test_a_script_that_ignores_help_overwrites_nothing():
    Path("train.py").write_text("open('model.pt', 'w').write('new')\nraise SystemExit('no data')")
    Path("model.pt").write_text("old")
    with pytest.raises(tunekit.UserError, match="--help` failed: no data"):
        tunekit.init("train.py")
    assert Path("model.pt").read_text() == "old"
