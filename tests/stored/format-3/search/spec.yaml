format: 1
name: stored
task: /srv/project/trainer.py:Trainer
data:
  path: null
space:
  x:
    choice:
    - 0.5
    - 0.1
    - 0.3
    - 0.9
    - 0.4
    - 0.7
    - 0.6
    - 0.8
    - 0.95
    - 0.35
    - 0.45
    - 0.55
    default: 0.5
training:
  checkpoint_every: 1
search:
  metric: score
  mode: max
  trials: 6
  time: null
  concurrency: auto
  epochs: 3
  epoch_size: null
  sampler: grid
  scheduler: auto
  confirm:
    top: 1
    seeds: 2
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
  cpus: auto
  gpus: auto
  workers: 1
  accelerator: null
  trials_per_gpu: 4
runtime:
  pip: []
  working_dir: null
  reuse_processes: false
tracking: false
