# tunekit search examples/own_parts/search.yaml
# The built-in loop, data and pictures, with six parts of one's own. --data PHOTOS works too.
name: own-parts
task: classification
space:
  image_size: 16
  model: {name: parts.py:TwoHeadedNet, width: {choice: [4, 16]}}
  loss: {name: parts.py:deep_supervision, gamma: {uniform: [0, 3]}}
  loss_weights: {early: {uniform: [0, 1]}}
  metric: parts.py:worst_recall
  transform: {name: parts.py:add_noise, amount: {uniform: [0, 0.2]}}
  hooks: parts.py:LogLargestWeight
  optimizer:
    choice:
      adamw: {}
      torch.optim:RMSprop: {alpha: {uniform: [0.9, 0.99]}}
  lr: {loguniform: [3e-4, 3e-2], default: 1e-3}
search: {metric: worst_recall, mode: max, trials: 9, epochs: 6}
