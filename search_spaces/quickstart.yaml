# tunekit search quickstart
# A tiny network, trained from scratch on built-in handwritten digits. It downloads nothing.
task: classification
data:
  val_fraction: 0.2
  test_fraction: 0.15
space:
  backbone: test_resnet
  pretrained: false
  image_size: 32
  batch_size: {choice: [32, 64]}
  lr: {loguniform: [5e-4, 5e-2], default: 1e-3}
  label_smoothing: {uniform: [0, 0.2]}
  optimizer:
    choice:
      adamw: {weight_decay: {loguniform: [1e-3, 0.3]}}
search:
  trials: 9
  epochs: 6
  confirm: {top: 1, seeds: 3}
