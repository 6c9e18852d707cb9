# The search of plain_tune.py, for `pbtune run study.yaml --unseal`.
name: from-tune
data: {source: digits}
prior:
  model: mine.py:make_model
  lr: {min: 1e-3, max: 1e-1, log: true}
  one_of:
    - optimizer: torch.optim:SGD
      optimizer_args: {momentum: {min: 0.5, max: 0.99}}
    - optimizer: mine.py:SignMomentum
      optimizer_args: {beta: {values: [0.9, 0.99]}}
  schedule: mine.py:make_schedule
  augment: mine.py:mixup
  epochs: 5
search: {trials: 6}
