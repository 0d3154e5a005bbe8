name: stored
task: active_learning
data: {path: ../data/photos, val_fraction: 0.25, first_labels: 6, label_budget: 12}
space:
  lr: {loguniform: [0.003, 0.03], default: 0.01}
  model: {name: cnn, channels: 4}
  heuristic: bald
  image_size: 16
  batch_size: 4
  round_size: 2
  round_epochs: 3
  min_batches: 3
  passes: 4
training: {precision: float32}
search: {trials: 2, epochs: 3, concurrency: 1, scheduler: none}
resources: {cpus: 1, gpus: 0}
tracking: false
