"""Other tuners' own code, on recorded curves. It prints their percentiles as JSON.

Each is asked for a trial whenever a simulated worker is free, and told every epoch. None of them
starts a process or a server, or needs to know the budget, so one run gives all three figures.
"""

import json
import logging
import math
import sys
import warnings
from datetime import datetime
from functools import partial
from itertools import count, islice
from types import SimpleNamespace

import numpy as np
from curves import BUDGETS, WORKERS, Rows, Table

GRACE = 1
"""Epochs before a trial can be stopped. It is the default of all three libraries."""


class Random:
    def __init__(self, table, first, seed):
        self._names, self._first, self._rng = table.names, first, np.random.default_rng(seed)

    def ask(self, number):
        return {name: self._rng.random() for name in self._names} if number else self._first

    def goes_on(self, number, epoch, loss):
        return True


class Ray:
    """`OptunaSearch` with `ASHAScheduler`, called as Tune's controller calls them."""

    def __init__(self, table, first, seed, grace=GRACE):
        import optuna
        from ray import tune
        from ray.tune.schedulers import ASHAScheduler
        from ray.tune.search.optuna import OptunaSearch

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        space, goal = (
            dict.fromkeys(table.names, tune.uniform(0, 1)),
            {"metric": "loss", "mode": "min"},
        )
        self._search = OptunaSearch(space, **goal, points_to_evaluate=[first], seed=seed)
        self._scheduler = ASHAScheduler(**goal, max_t=table.epochs, grace_period=grace)

    def ask(self, number):
        self._scheduler.on_trial_add(None, SimpleNamespace(trial_id=str(number)))
        return self._search.suggest(str(number))

    def goes_on(self, number, epoch, loss):
        trial, result = (
            SimpleNamespace(trial_id=str(number)),
            {"loss": loss, "training_iteration": epoch},
        )
        if math.isnan(loss):  # Left to itself, it would train a diverged model to the end.
            self._search.on_trial_complete(trial.trial_id, error=True)
            return False
        self._search.on_trial_result(trial.trial_id, result)
        if self._scheduler.on_trial_result(None, trial, result) == "CONTINUE":
            return True
        self._search.on_trial_complete(trial.trial_id, result)
        return False


class Optuna:
    """TPE with the Hyperband pruner."""

    def __init__(self, table, first, seed):
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._names, self._trials, self._states = table.names, {}, optuna.trial.TrialState
        self._epochs = table.epochs
        self._study = optuna.create_study(
            study_name=f"seed {seed}",  # Hyperband draws its brackets from the name.
            sampler=optuna.samplers.TPESampler(seed=seed),
            pruner=optuna.pruners.HyperbandPruner(GRACE, table.epochs),
        )
        self._study.enqueue_trial(first)

    def ask(self, number):
        self._trials[number] = trial = self._study.ask()
        return {name: trial.suggest_float(name, 0, 1) for name in self._names}

    def goes_on(self, number, epoch, loss):
        trial = self._trials[number]
        trial.report(loss, epoch)
        if epoch == self._epochs and not math.isnan(loss):
            self._study.tell(trial, loss)
        elif math.isnan(loss) or trial.should_prune():
            self._study.tell(trial, state=self._states.PRUNED)
        else:
            return True
        return False


class SyneTune:
    """ASHA with conformal quantile regression."""

    def __init__(self, table, first, seed):
        from syne_tune.config_space import uniform
        from syne_tune.optimizer.baselines import ASHACQR

        np.random.seed(seed)
        space, self._trials, self._worst = dict.fromkeys(table.names, uniform(0, 1)), {}, -math.inf
        options = {"grace_period": GRACE, "random_seed": seed, "points_to_evaluate": [first]}
        self._scheduler = ASHACQR(space, "loss", "epoch", table.epochs, **options)

    def ask(self, number):
        from syne_tune.backend.trial_status import Trial

        self._trials[number] = trial = Trial(
            number, self._scheduler.suggest().config, datetime.now()
        )
        self._scheduler.on_trial_add(trial)
        return trial.config

    def goes_on(self, number, epoch, loss):
        """Its model cannot take NaN, so a diverged trial is shown as the worst so far."""
        trial, self._worst = self._trials[number], np.fmax(self._worst, loss)
        if math.isinf(shown := np.fmin(loss, self._worst)):
            self._scheduler.on_trial_error(trial)
            return False
        decision = self._scheduler.on_trial_result(trial, {"loss": shown, "epoch": epoch})
        return decision == "CONTINUE" and not math.isnan(loss)


PEERS = {"random": Random, "ray": Ray, "optuna": Optuna, "syne-tune": SyneTune}
PEERS["ray-patient"] = partial(Ray, grace=4)


def replay(peer, table, seed):
    """The percentile of the best loss so far, at each budget."""
    tuner, rows, numbers = (
        PEERS[peer](table, table.defaults("random", seed), seed),
        Rows(table),
        count(),
    )
    workers = [(n, rows.take(tuner.ask(n)), 1) for n in islice(numbers, WORKERS)]
    best, found = math.inf, []
    for spent in range(1, BUDGETS[-1] * table.epochs + 1):
        number, row, epoch = workers[slot := (spent - 1) % WORKERS]
        best = np.fmin(best, loss := float(table.losses[row, epoch - 1]))
        if tuner.goes_on(number, epoch, loss) and epoch < table.epochs and not math.isnan(loss):
            workers[slot] = number, row, epoch + 1
        else:
            workers[slot] = (number := next(numbers)), rows.take(tuner.ask(number)), 1
        if spent / table.epochs in BUDGETS:
            found.append(table.percentile(best))
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    peer, file, first, many = sys.argv[1:]
    seeds = range(int(first), int(first) + int(many))
    print(json.dumps([replay(peer, Table(file), seed) for seed in seeds]))
