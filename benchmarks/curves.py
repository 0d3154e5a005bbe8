"""Tables of recorded learning curves, as a search sees them."""

import os
from pathlib import Path

import numpy as np

WORKERS = 4
BUDGETS = (5, 10, 20)
"""The budgets are counted in full trainings."""
FAMILIES = ("lcbench", "taskset", "tunekit", "held-out")
"""The last two are from `record_curves.py`. No design is to be chosen by the held-out tables."""

_RECORDED = Path(__file__).parent / "tables"
_MOST_EPOCHS = 50
_LOGARITHMIC = {"batch_size", "learning_rate", "max_units", "epsilon", "l1", "l2"}
_LOGARITHMIC |= {"linear_decay", "exponential_decay"}


def files(family):
    if family in ("tunekit", "held-out"):
        return sorted((_RECORDED if family == "tunekit" else _RECORDED / "held_out").glob("*.npz"))
    return sorted(Path(os.environ["TUNEKIT_TEST_DATA"], "curves").glob(f"{family}_*.npz"))


def _read_published(arrays):
    """Return the places, losses and seconds of a table of TaskSet or LCBench."""
    columns = [
        np.log(1 - column)
        if name.startswith("beta")
        else np.log(column)
        if name in _LOGARITHMIC
        else column
        for name, column in zip(arrays["hp_names"], arrays["X"].T, strict=True)
    ]
    places = np.stack(columns, axis=1)
    places = (places - places.min(0)) / np.ptp(places, axis=0)
    if "val_loss" in arrays:
        return places, arrays["val_loss"][:, 1:], np.ones(len(places))
    return places, -arrays["val_accuracy"][:, :_MOST_EPOCHS], arrays["time"][:, _MOST_EPOCHS - 1]


class Table:
    """Each parameter is scaled to run from 0 to 1, on the scale on which its table was drawn."""

    def __init__(self, file):
        with np.load(file) as arrays:
            self.names = [str(name).replace(".", "_") for name in arrays["hp_names"]]
            if "places" in arrays:
                self.places, losses, seconds = arrays["places"], arrays["losses"], arrays["seconds"]
            else:
                self.places, losses, seconds = _read_published(arrays)
        self.costs = (seconds / seconds.mean()).astype(float)
        """The relative cost of an epoch, where that was recorded."""
        self.epochs = losses.shape[1]
        self.losses = np.where(np.isfinite(losses), losses, np.nan).astype(float)
        self.finals = np.where(np.isnan(self.losses), np.inf, self.losses).min(1)
        """A row's result is its best epoch."""

    def defaults(self, kind, seed):
        """A search's first trial: anywhere, in the `middle`, or a `good` or the `worst` row."""
        rng, order = np.random.default_rng([seed, len(self.names)]), self.finals.argsort()
        place = {
            "random": rng.random(len(self.names)),
            "middle": np.full(len(self.names), 0.5),
            "good": self.places[rng.choice(order[len(order) // 10 : len(order) // 5])],
            "worst": self.places[rng.choice(order[-len(order) // 20 :])],
        }[kind]
        return dict(zip(self.names, place.tolist(), strict=True))

    def percentile(self, loss):
        """The share of the rows whose result is better."""
        return 100 * np.mean(self.finals < loss)


class Rows:
    """Gives each proposal of one search the nearest row that it has not used."""

    def __init__(self, table):
        self.table, self._taken = table, {}
        self._used = np.zeros(len(table.places))

    def take(self, params):
        place = [params[name] for name in self.table.names]
        row = (((self.table.places - place) ** 2).sum(1) + self._used).argmin()
        self._used[row] = np.inf
        return row

    def of(self, params):
        """The same row each time, for a tuner that never repeats a proposal."""
        if (key := tuple(params.values())) not in self._taken:
            self._taken[key] = self.take(params)
        return self._taken[key]
