# tunekit search examples/own_parts/sequences.yaml
# The built-in loop on data that is no images.
task: classification
space:
  dataset: {name: sequences.py:Trends, noise: 0.8}
  collate: sequences.py:pad
  model: {name: sequences.py:Recurrent, width: {int: [4, 64], log: true}}
  batch_size: 32
  lr: {loguniform: [1e-3, 1e-1], default: 3e-3}
search: {trials: 9, epochs: 3}
