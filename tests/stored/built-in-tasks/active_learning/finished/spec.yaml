format: 1
name: stored
task: active_learning
data:
  path: /srv/project/built-in/data/photos
  val_fraction: 0.25
  test_fraction: 0.2
  group: null
  masks: null
  classes: null
  ignore_index: auto
  empty_class: auto
  format: auto
  image_column: null
  label_column: null
  task: classification
  first_labels: 6
  label_budget: 12
  val_limit: 2000
space:
  lr:
    loguniform:
    - 0.003
    - 0.03
    default: 0.01
  model:
    choice:
      cnn:
        channels: 4
    default: cnn
  heuristic:
    choice:
      bald:
        sampling:
          choice:
            top: {}
          default: top
    default: bald
  image_size: 16
  batch_size: 4
  round_size: 2
  round_epochs: 3
  min_batches: 3
  passes: 4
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
  backbone: resnet18.a1_in1k
  pretrained: true
  checkpoint: null
  checkpoint_prefix: null
  freeze: none
  reduce: mean
  pool_size: 4000
  dropout: 0.3
  average_passes: false
  reset: all
  head:
    choice:
      linear: {}
    default: linear
  width: 64
  augment: affine
  flip: horizontal
  label_smoothing: 0.1
  balanced: false
  loss:
    choice:
      cross_entropy: {}
    default: cross_entropy
  metric:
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
  metric: label_auc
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
