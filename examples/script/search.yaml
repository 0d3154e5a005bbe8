# tunekit search examples/script/search.yaml
name: script
command: python train.py --lr {lr} --width {width} --epochs {epochs} --seed {seed}
space:
  lr: {loguniform: [1e-4, 0.1], default: 0.001}
  width: {choice: [32, 128]}
search: {metric: val_acc, mode: max, trials: 8, epochs: 9}
