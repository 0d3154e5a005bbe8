# The work of `peers/idle.py`. Unlike the peer, tunekit also writes a checkpoint for each result.
task: idle.py:Idle
space:
  x: {uniform: [0, 1]}
search: {metric: score, mode: max, sampler: tpe, scheduler: none, confirm: false}
