# tunekit search detection --data BOXES search.time=10m
# Trains a light detector on a frozen pretrained backbone, and fine-tunes that if there is time.
# docs/keys.md lists every setting.
task: detection
data:
  max_val_size: 500  # of a large data set, the rest is trained on
space:
  backbone: auto  # the stages choose it, with the sizes of the images and the length of training
  score_threshold: auto  # the one that is best on the validation split
  warmup_epochs: 0.5
  optimizer: {name: adamw, weight_decay: {loguniform: [1e-2, 0.3], default: 0.05}}
search:
  metric: map
  epochs: 14
  scheduler: stages
