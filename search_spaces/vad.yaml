# tunekit search vad --data VIDEOS_OR_FEATURES search.time=15m
# Models on all streams, which learn from the videos' labels alone. The winner can teach `vad_distil`.
# docs/vad.md and docs/training.md list every setting.
task: vad
space:
  model: {choice: [attention, mlp]}
  width: {choice: [64, 128]}
  dropout: {uniform: [0.1, 0.7], default: 0.3}
  loss:  # A higher k would reward scoring whole videos, which their labels cannot tell from moments.
    choice:
      bce: {k: {int: [1, 4], default: 3}}
      top_k: {k: {int: [1, 4], default: 3}}
      rtfm: {k: 3}
  smoothing: 3  # an anomaly lasts, so each score is averaged with its neighbours'
  lr: {loguniform: [1e-4, 3e-3], default: 1e-3}
  optimizer:
    choice:
      adamw: {weight_decay: {loguniform: [1e-2, 1]}}
search:
  metric: smooth_auc
  epochs: 9
