# tunekit search quickstart
# A tiny network, trained from scratch on built-in handwritten digits. It downloads nothing.
task: classification
data:
  val_fraction: 0.2
  test_fraction: 0.15
space:
  model: cnn
  image_size: 16
  batch_size: {choice: [32, 64]}
  lr: {loguniform: [5e-4, 3e-2], default: 1e-3}
  label_smoothing: {uniform: [0, 0.2]}
  optimizer:
    choice:
      adamw: {weight_decay: {loguniform: [1e-3, 0.3]}}
search:
  trials: 9
  epochs: 6
  confirm: {top: 1, seeds: 3}
