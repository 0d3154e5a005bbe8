# tunekit search examples/optuna_objective/search.yaml
name: optuna-objective
task: objective.py:objective
search: {metric: accuracy, mode: max, trials: 12}
