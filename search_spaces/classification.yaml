# tunekit search classification --data PHOTOS search.time=10m
# Races pretrained backbones, fits a head on the best one, and fine-tunes it if there is time.
# docs/classification.md describes the stages, and docs/keys.md lists every setting.
task: classification
data:
  max_val_size: 2500  # of a large data set, the rest is trained on
  folds: auto  # a small data set is cross-validated
space:
  backbone: auto  # the stages choose it, with image_size, freeze, augment and the trunk's rates
  batch_size: 32
  lr: {loguniform: [1e-4, 1e-2], default: 3e-4}
  warmup_epochs: {uniform: [0.2, 1], default: 0.5}
  label_smoothing: {uniform: [0, 0.2], default: 0.05}
  optimizer: {name: adamw, weight_decay: {loguniform: [1e-3, 0.3], default: 0.05}}
search:  # the metric is acc1, or map if the images have tags
  epochs: 9
  scheduler: stages
