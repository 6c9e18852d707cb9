prior:
  split: 0.5
  variance: 0.0001
  model: linear
  epochs: 3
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
  source: copied.csv
  target: outcome
