prior:
  split: 0.5
  variance: 0.0001
  model: linear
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
certificate:
  samples: 2
  bound: renyi-alpha
search:
  sampler: grid
  trials: 3
data:
  source: people.csv
  target: age
  test: 0.2
task: regression
loss:
  name: huber
  second_moment: 900
