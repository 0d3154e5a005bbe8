# tunekit search vad --data VIDEOS_OR_FEATURES search.time=15m
# Models on all streams, which learn from the videos' labels alone. The winner can teach `vad_distil`.
# docs/keys.md lists every setting.
task: vad
data:
  folds: auto  # cross-validates, unless the data has a val split or is large
  backbone: auto  # for raw videos, the portfolio's best that has the time
space:
  model: {choice: [mlp, attention, pel], default: mlp}
  width: {choice: [64, 128]}
  dropout: {uniform: [0.1, 0.7], default: 0.3}
  scene_swap: {uniform: [0.3, 1], default: 1}  # teaches the event, and not the place
  loss:
    choice:
      bce: {k: {int: [1, 8], default: 3}}
      top_k: {k: {int: [1, 8], default: 3}}
      pel: {}
      rtfm: {k: 3}
  smoothing: 3  # an anomaly lasts, so each score is averaged with its neighbours'
  discount_scene: true  # a video that alarms throughout is scored against itself
  lr: {loguniform: [2e-4, 5e-3], default: 1e-3}
  optimizer:
    choice:
      adamw: {weight_decay: {loguniform: [1e-2, 1]}}
  refit: true
  ensemble: 4
search:
  metric: moment_auc
  epochs: 9
