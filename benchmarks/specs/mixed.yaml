# Frozen and fine-tuned trials in one space, whose time is hard to foretell.
task: classification
space:
  backbone: resnet18.a1_in1k
  image_size: 64
  freeze: {choice: [all, layer3, none], default: all}
  augment: none
  batch_size: {choice: [32, 64]}
  lr: {loguniform: [2e-4, 5e-2], default: 3e-3}
  warmup_epochs: {uniform: [0, 1]}
  dropout: {uniform: [0, 0.5]}
  label_smoothing: {uniform: [0, 0.2]}
  optimizer:
    default: adamw
    choice:
      adamw: {weight_decay: {loguniform: [1e-4, 0.3], default: 0.05}}
      sgd: {momentum: {uniform: [0.8, 0.99]}, nesterov: true}
search:
  metric: acc1
  epochs: 9
  trials: 16
