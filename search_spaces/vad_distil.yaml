# tunekit search vad_distil --data VIDEOS_OR_FEATURES space.teacher=runs/vad-DATA search.time=15m
# Students on one stream, which learn from the winner of a `vad` search on the same data.
# docs/vad.md and docs/training.md list every setting.
task: vad
space:
  model: {choice: [attention, mlp]}
  streams: first
  width: {choice: [64, 128]}
  dropout: {uniform: [0.1, 0.7], default: 0.3}
  loss:
    choice:
      distil:
        alpha: {loguniform: [1e-3, 1], default: 0.75}
        tau: {loguniform: [0.3, 10], default: 10}
  smoothing: 3  # an anomaly lasts, so each score is averaged with its neighbours'
  lr: {loguniform: [1e-4, 3e-3], default: 1e-3}
  optimizer:
    choice:
      adamw: {weight_decay: {loguniform: [1e-2, 1]}}
search:
  metric: smooth_auc
  epochs: 9
