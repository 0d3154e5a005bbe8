# tunekit search active_learning --data PHOTOS data.label_budget=200 search.time=10m
# Which way of picking labels needs the fewest. The model fits the data: a small CNN for tiny images,
# and a frozen backbone of the portfolio for photos. docs/keys.md lists every setting.
task: active_learning
data:
  max_val_size: 2000  # the other images are in the pool
space:
  heuristic:
    choice:
      typicality: {}
      margin: &drawn
        sampling:  # the highest scores, or a draw in which they are likelier
          choice: {top: {}, power: {temperature: {loguniform: [0.1, 1]}}}
      bald: *drawn
      entropy: *drawn
      coreset: {}
  round_size: {choice: [10, 20], default: 20}
  dropout: {uniform: [0.1, 0.6], default: 0.3}
  lr: {loguniform: [3e-4, 1e-2], default: 2e-3}
search:
  metric: label_auc
  epochs: 9
