# The work of `peers/classification.py frozen`.
task: classification
space:
  backbone: resnet18.a1_in1k
  image_size: 128
  freeze: all
  augment: none
  batch_size: {choice: [32, 64], default: 64}
  lr: {loguniform: [1e-3, 1e-1], default: 1e-2}
  optimizer: {name: adamw, weight_decay: {loguniform: [1e-4, 0.3], default: 0.01}}
search: {trials: 12, epochs: 3, sampler: tpe, scheduler: none, confirm: false}
