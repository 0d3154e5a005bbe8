# tunekit search segmentation --data IMAGES_AND_MASKS search.time=10m
# Trains a light decoder on a frozen pretrained backbone, and fine-tunes that if there is time.
# Volumes get a 3-D U-Net. docs/keys.md lists every setting.
task: segmentation
data:
  max_val_size: 500  # of a large data set, the rest is trained on
space:
  backbone: auto  # the stages choose it, with the sizes of the images and the length of training
  loss: {choice: [cross_entropy+dice, focal+dice], default: cross_entropy+dice}
  class_balance: {uniform: [0, 0.5], default: 0.25}
  warmup_epochs: 0.5
  optimizer: {name: adamw, weight_decay: {loguniform: [1e-2, 0.3], default: 0.05}}
search:
  metric: miou
  epochs: 18
  scheduler: stages
