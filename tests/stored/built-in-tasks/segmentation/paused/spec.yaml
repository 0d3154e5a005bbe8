format: 1
name: stored
task: segmentation
data:
  path: /srv/project/built-in/data/shapes
  val_fraction: 0.25
  test_fraction: 0.2
  group: null
  masks: null
  classes: null
  ignore_index: auto
  empty_class: auto
space:
  backbone: test_efficientnet_gn
  pretrained: false
  freeze: all
  lr:
    loguniform:
    - 0.003
    - 0.03
    default: 0.01
  loss:
    choice:
      cross_entropy+dice: {}
    default: cross_entropy+dice
  image_size: 48
  width: 8
  batch_size: 2
  accumulate: 1
  trunk_lr: null
  optimizer:
    choice:
      adamw:
        weight_decay: 0.05
        beta1: 0.9
        beta2: 0.999
    default: adamw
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
  model:
    choice:
      fpn: {}
    default: fpn
  crop_size: 256
  tile_overlap: 0.25
  focal_gamma: 2.0
  class_balance: 0.0
  class_weights: {}
training:
  checkpoint_every: 1
  precision: float32
  compile: false
  detect_anomaly: false
  eval_every: 1
  eval_untrained: false
  log_every: 20
  loader_workers: 0
search:
  metric: miou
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
