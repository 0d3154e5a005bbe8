name: stored
task: classification
data: {path: ../data/photos, val_fraction: 0.25, test_fraction: 0.2}
space:
  backbone: test_efficientnet_gn
  pretrained: false
  freeze: all
  lr: {loguniform: [0.003, 0.03], default: 0.01}
  image_size: 32
  batch_size: 4
  augment: light
  head: {name: mlp, width: 8}
  dropout: 0.1
  ema_decay: 0.5
training: {precision: float32}
search: {trials: 2, epochs: 3, concurrency: 1, scheduler: none}
resources: {cpus: 1, gpus: 0}
tracking: false
