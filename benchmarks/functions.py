"""`sampler: auto` beside Optuna's samplers in a plain study, on functions that have no epochs.

    functions.py [--seeds N] [--several] [ROW ...]

A cell is the mean of the regret's logarithm to base 10, with its standard error. With --several, it
is the hypervolume of the results that meet the constraints, as a percentage of the box between 0
and the reference point. Each seed has a random first trial, which all rows share.
"""

import argparse
import os
import warnings

os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
import optuna
from problems import ONE_OBJECTIVE, SEVERAL_OBJECTIVES
from replay import simulated, spec_of

from tunekit.strategy.simulation import Workload

PEERS = {
    "tpe": optuna.samplers.TPESampler,
    "gp": optuna.samplers.GPSampler,
    "nsga2": lambda seed: optuna.samplers.NSGAIISampler(seed=seed, population_size=10),
    "random": optuna.samplers.RandomSampler,
}


def evaluate(problem, params):
    return np.atleast_1d(problem.function(np.array(list(params.values())))).tolist()


def with_optuna(row, problem, first, seed):
    objectives = len(problem.reference) or 1

    def objective(trial):
        values = evaluate(problem, {name: trial.suggest_float(name, 0, 1) for name in first})
        for index, value in enumerate(values[objectives:]):
            trial.set_constraint(str(index), value)
        return values[:objectives]

    study = optuna.create_study(directions=["minimize"] * objectives, sampler=PEERS[row](seed=seed))
    study.enqueue_trial(first)
    study.optimize(objective, problem.trials)
    return [trial.params for trial in study.trials]


def with_tunekit(problem, first, seed):
    objectives = len(problem.reference) or 1
    names = [f"f{index}" for index in range(len(evaluate(problem, first)))]
    spec = spec_of(
        {name: {"uniform": [0, 1], "default": value} for name, value in first.items()},
        objectives=dict.fromkeys(names[:objectives], "min"),
        constraints=[f"{name} <= 0" for name in names[objectives:]],
        trials=problem.trials,
        epochs=1,
        seed=seed,
    )

    def score(params, epoch):
        return dict(zip(names, evaluate(problem, params), strict=True))

    return [trial.params for trial in simulated(spec, Workload(score, lambda params: 1)).trials]


def hypervolume(points, reference):
    """Return the volume that `points` dominate, by slices along the last objective."""
    if len(reference) == 1:
        return reference[0] - points.min(initial=reference[0])
    points = points[(points < reference).all(1)]
    points = points[points[:, -1].argsort()]
    heights = np.diff([*points[:, -1], reference[-1]])
    return sum(h * hypervolume(points[: n + 1, :-1], reference[:-1]) for n, h in enumerate(heights))


def figure(row, problem, seed):
    place = np.random.default_rng([seed, 1]).random(problem.dimensions).tolist()
    first = {f"x{index}": value for index, value in enumerate(place)}
    if row == "auto":
        tried = with_tunekit(problem, first, seed)
    else:
        tried = with_optuna(row, problem, first, seed)
    results = np.array([evaluate(problem, params) for params in tried])
    if not (objectives := len(problem.reference)):
        return np.log10(max(results.min(), 1e-9))
    feasible = results[(results[:, objectives:] <= 0).all(1), :objectives]
    return 100 * hypervolume(feasible, problem.reference) / np.prod(problem.reference)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=["auto", *PEERS])
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--several", action="store_true")
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    problems = SEVERAL_OBJECTIVES if arguments.several else ONE_OBJECTIVE
    print("| |", " | ".join(problem.function.__name__ for problem in problems), "|")
    for row in arguments.rows:
        print(f"| {row} |", end="")
        for problem in problems:
            found = np.array([figure(row, problem, seed) for seed in range(arguments.seeds)])
            error = found.std(ddof=1) / len(found) ** 0.5
            print(f" {found.mean():.2f} ± {error:.2f} |", end="", flush=True)
        print()


if __name__ == "__main__":
    main()
