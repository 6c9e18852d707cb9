prior:
  split: 0.5
  variance: 0.0001
  model: model.py:make
  epochs: 2
  lr: 0.02
  batch_size: 20
posterior:
  lr:
  - 0.0001
  - 0.001
  epochs: 2
  batch_size: 50
certificate:
  samples: 2
search:
  sampler: grid
data:
  source: others.csv
  target: outcome
