prior:
  split: 0.5
  variance: 0.0001
  model: model.py:make
  epochs: 2
  lr:
  - 0.02
  - 0.05
  batch_size: 20
posterior:
  lr:
  - 0.0001
  - 0.001
  epochs: 2
  batch_size: 50
  variance: layer
certificate:
  samples: 2
  draws: 3
  extra_bits: 1
search:
  sampler: grid
  trials: 3
data:
  source: people.csv
  target: outcome
