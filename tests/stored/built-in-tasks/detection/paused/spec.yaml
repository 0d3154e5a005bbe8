format: 1
name: stored
task: detection
data:
  path: /srv/project/built-in/data/shapes
  val_fraction: 0.25
  test_fraction: 0.2
  group: null
  format: auto
space:
  backbone: test_efficientnet_gn
  pretrained: false
  freeze: all
  lr:
    loguniform:
    - 0.003
    - 0.03
    default: 0.01
  model:
    choice:
      fcos:
        depth: 1
    default: fcos
  optimizer:
    choice:
      sgd:
        weight_decay: 0.0001
        momentum: 0.9
        nesterov: false
    default: sgd
  image_size: 48
  width: 32
  batch_size: 2
  accumulate: 1
  trunk_lr: null
  schedule:
    choice:
      cosine:
        lr_min: 0.0
    default: cosine
  warmup_epochs: 0.0
  grad_clip: null
  ema_decay: 0.0
  patience: null
  min_epochs: 0
  regularizer:
    choice:
      none: {}
    default: none
  loss_weights: {}
  hooks:
    choice:
      none: {}
    default: none
  checkpoint: null
  checkpoint_prefix: null
  augment: light
  flip: horizontal
  metric:
    choice:
      none: {}
    default: none
  transform:
    choice:
      none: {}
    default: none
  nms_iou: 0.5
  score_threshold: 0.5
training:
  checkpoint_every: 1
  precision: float32
  compile: false
  detect_anomaly: false
  eval_every: 1
  eval_untrained: false
  log_every: 20
  loader_workers: 0
  iou_threshold: 0.5
search:
  metric: map
  mode: max
  trials: 2
  time: null
  concurrency: 1
  epochs: 3
  epoch_size: null
  sampler: auto
  scheduler: none
  confirm: auto
  seed: 0
  objectives: null
  constraints: null
  warm_start: null
  try_first: null
  target: null
  plateau: null
  trial_timeout: null
  hang_timeout: auto
  disk: 20000000000
  storage: null
resources:
  cpus: 1.0
  gpus: 0.0
  workers: 1
  accelerator: null
  trials_per_gpu: 4
runtime:
  pip: []
  working_dir: null
tracking: false
