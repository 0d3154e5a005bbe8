# tunekit search examples/function_trainer/search.yaml
name: function-trainer
task: objective.py:objective
space:
  alpha: {loguniform: [1e-6, 10], default: 1}
  loss: {choice: [hinge, log_loss, modified_huber]}
search: {metric: error, mode: min, trials: 18, epochs: 9}
