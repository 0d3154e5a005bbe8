# tunekit search segmentation --data IMAGES_AND_MASKS search.time=30m
# A feature pyramid on an ImageNet encoder, or a 3-D U-Net for volumes. Their sizes fit the machine.
# docs/segmentation.md and docs/training.md list every setting.
task: segmentation
space:
  augment: {choice: [light, medium]}
  loss: {choice: [cross_entropy+dice, focal+dice], default: cross_entropy+dice}
  class_balance: {uniform: [0, 0.5], default: 0.25}
  lr: {loguniform: [7e-4, 8e-3], default: 2e-3}
  warmup_epochs: 0.5
  optimizer:
    choice:
      adamw: {weight_decay: {loguniform: [1e-2, 0.3]}}
search:
  metric: miou
  epochs: 18
