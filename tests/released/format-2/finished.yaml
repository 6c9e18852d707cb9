prior:
  split: 0.5
  variance: 0.0001
  model: tabular
  epochs: 2
  lr: 0.02
  batch_size: 20
  model_args:
    width: 4
  bins: 4
posterior:
  lr: 0.0001
  epochs: 1
  batch_size: 50
certificate:
  samples: 2
search:
  sampler: grid
data:
  source: people.csv
  target: outcome
  test: 0.1
