from types import SimpleNamespace

from tunekit.cli.progress import _ProgressDisplay
from tunekit.ledger.events import EpochFinished


def test_an_epoch_that_is_recorded_again_is_printed_once(capsys):
    opened = SimpleNamespace(spec={"search": {"trials": 1}}, epochs=2)
    state = SimpleNamespace(opened=opened, stage="searching")
    display = _ProgressDisplay()
    for epoch in (1, 2, 2):
        found = {"metrics": {"score": 0.5}, "seconds": 1.0, "checkpoint_bytes": 0}
        display(state, EpochFinished(trial=0, epoch=epoch, **found))
    assert capsys.readouterr().err.splitlines() == [
        "epoch 1/2 in 1.0s: score 0.5000",
        "epoch 2/2 in 1.0s: score 0.5000",
    ]
