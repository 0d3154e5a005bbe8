# tunekit search examples/ray_tune/search.yaml
name: ray-tune
task: trainable.py:train_digits
space:
  lr: {loguniform: [1e-3, 0.3], default: 0.003}
  width: {choice: [32, 128]}
search: {metric: loss, mode: min, trials: 9, epochs: 9}
