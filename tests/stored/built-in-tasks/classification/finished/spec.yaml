format: 1
name: stored
task: classification
data:
  path: /srv/project/built-in/data/photos
  val_fraction: 0.25
  test_fraction: 0.2
  group: null
  format: auto
  image_column: null
  label_column: null
space:
  backbone: test_efficientnet_gn
  pretrained: false
  freeze: all
  lr:
    loguniform:
    - 0.003
    - 0.03
    default: 0.01
  image_size: 32
  batch_size: 4
  augment: light
  head:
    choice:
      mlp:
        width: 8
        depth: 1
    default: mlp
  dropout: 0.1
  ema_decay: 0.5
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
  mixup: 0.0
  cutmix: 0.0
  label_smoothing: 0.0
  balanced: false
  model:
    choice:
      timm: {}
    default: timm
  loss:
    choice:
      cross_entropy: {}
    default: cross_entropy
  metric:
    choice:
      none: {}
    default: none
  dataset:
    choice:
      files: {}
    default: files
  collate:
    choice:
      none: {}
    default: none
  transform:
    choice:
      none: {}
    default: none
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
  metric: acc1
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
