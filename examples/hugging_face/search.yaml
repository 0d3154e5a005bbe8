# tunekit search examples/hugging_face/search.yaml
name: hugging-face
task: finetune.py:finetune
space:
  learning_rate: {loguniform: [1e-5, 5e-4], default: 2e-5}
  save_strategy: {value: "no"}
search: {metric: eval_loss, mode: min, trials: 4, epochs: 3}
