# The ranges and the first trial of `peers/classification.py race`.
task: classification
space:
  backbone: resnet18.a1_in1k
  image_size: 64
  freeze: none
  augment: light
  batch_size: {choice: [32, 64], default: 64}
  lr: {loguniform: [1e-4, 1e-2], default: 1e-3}
  label_smoothing: {uniform: [0, 0.2], default: 0.1}
  optimizer: {name: adamw, weight_decay: {loguniform: [1e-4, 0.3], default: 0.01}}
search: {epochs: 9, confirm: false}
