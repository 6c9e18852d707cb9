prior:
  split: 0.5
  variance: 0.0001
  model: linear
  epochs: 2
  lr: 0.02
  batch_size: 20
posterior:
  lr: 0.0001
  epochs: 2
  batch_size: 50
certificate:
  samples: 2
search:
  sampler: grid
data:
  source: claims.csv
  target: outcome
claims:
- metric: recall
  at_least: 0.5
- metric: false_positive_rate
- metric: error
  by: plan
- balanced_error
