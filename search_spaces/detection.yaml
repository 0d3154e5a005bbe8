# tunekit search detection --data BOXES search.time=30m
# Faster R-CNN on an ImageNet trunk. The trunk, its width, image_size and batch_size fit the machine.
# docs/detection.md and docs/training.md list every setting.
task: detection
space:
  model:
    choice:
      faster_rcnn: {samples: 128}
      fcos: {depth: 2}
  augment: {choice: [light, medium]}
  flip: {choice: [horizontal, all]}
  lr: {loguniform: [7e-4, 5e-3], default: 2e-3}
  warmup_epochs: 1
  optimizer:
    choice:
      adamw: {weight_decay: {loguniform: [1e-2, 0.3]}}
search:
  metric: map
  epochs: 14
