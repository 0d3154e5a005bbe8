name: stored
task: vad
data: {path: ../data/events, val_fraction: 0.25}
space:
  lr: {loguniform: [0.003, 0.03], default: 0.01}
  width: 16
  segments: 8
  batch_size: 2
training: {precision: float32}
search: {trials: 2, epochs: 3, concurrency: 1, scheduler: none}
resources: {cpus: 1, gpus: 0}
tracking: false
