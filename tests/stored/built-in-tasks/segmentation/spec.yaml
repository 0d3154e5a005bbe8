name: stored
task: segmentation
data: {path: ../data/shapes, val_fraction: 0.25, test_fraction: 0.2}
space:
  backbone: test_efficientnet_gn
  pretrained: false
  freeze: all
  lr: {loguniform: [0.003, 0.03], default: 0.01}
  loss: cross_entropy+dice
  image_size: 48
  width: 8
  batch_size: 2
training: {precision: float32}
search: {trials: 2, epochs: 3, concurrency: 1, scheduler: none}
resources: {cpus: 1, gpus: 0}
tracking: false
