# tunekit search examples/lightning_script/search.yaml
name: lightning-script
command: python train.py --lr {lr} --epochs {epochs}
space:
  lr: {loguniform: [1e-4, 0.1], default: 0.001}
search: {metric: val_acc, mode: max, trials: 6, epochs: 9}
