# tunekit search examples/class_trainer/search.yaml
name: class-trainer
task: trainer.py:SpiralTrainer
space:
  width: {int: [8, 128], log: true, default: 16}
  depth: {int: [1, 4], default: 1}
  lr: {loguniform: [1e-4, 1e-1], default: 1e-3}
  optimizer:
    choice:
      adam: {}
      sgd: {momentum: {uniform: [0.5, 0.99]}}
search: {metric: accuracy, mode: max, trials: 18, epochs: 27}
