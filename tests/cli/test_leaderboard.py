from types import SimpleNamespace

from tunekit.cli.summary import searched_keys


def test_only_parameters_that_tell_trials_apart_are_shown():
    optimizers = [
        {"name": "adamw", "decay": 0.1, "beta1": 0.9},
        {"name": "adamw", "decay": 0.2, "beta1": 0.9},
        {"name": "sgd", "momentum": 0.8},
    ]
    trials = [SimpleNamespace(params={"size": 32, "optimizer": each}) for each in optimizers]
    assert searched_keys(trials) == ["optimizer", "optimizer.decay", "optimizer.momentum"]
    assert searched_keys(trials[:1]) == []
