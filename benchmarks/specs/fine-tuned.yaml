# The work of `peers/classification.py fine-tuned`.
task: classification
space:
  backbone: resnet18.a1_in1k
  image_size: 64
  freeze: none
  augment: light
  batch_size: 64
  lr: {choice: [2e-4, 5e-4, 1e-3, 2e-3], default: 2e-4}
  optimizer: {name: adamw, weight_decay: 0.01}
search: {epochs: 5, sampler: grid, scheduler: none, confirm: false}
