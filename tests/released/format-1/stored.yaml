prior:
  split: 0.5
  variance: 0.0001
  model: linear
  epochs: 1
  lr: 0.02
  batch_size: 20
posterior:
  lr:
    min: 0.0001
    max: 0.001
  epochs: 1
  batch_size: 50
  variance: layer
certificate:
  samples: 2
search:
  sampler: random
  trials: 1
data:
  source: customers.csv
  target: outcome
