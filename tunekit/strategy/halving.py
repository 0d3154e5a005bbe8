"""Asynchronous successive halving: at each rung, the best third of the trials go on."""

from collections.abc import Sequence

from tunekit.ledger.state import Trial

REDUCTION = 3


def rungs_for(epochs: int) -> list[int]:
    """The epochs after which trials are compared, ending with the last: 1, 3, 9 for 9."""
    rungs = [epochs]
    while (rung := round(epochs / REDUCTION ** len(rungs))) not in (0, rungs[0]):
        rungs.insert(0, rung)
    return rungs


def standings(trials: Sequence[Trial], rung: int) -> list[Trial]:
    """The trials that have reached `rung`, or ended before it, best first as they stood there."""
    scored = [
        (trial.goal.loss(value), trial.number)
        for trial in trials
        if (trial.epochs >= rung or trial.state == "complete")
        and trial.state != "failed"
        and (value := trial.value_after(rung)) is not None
    ]
    return [trials[number] for _, number in sorted(scored)]
