name: table
seed: 0
task: classification
data:
  source: people.csv
  root: null
  target: outcome
  test: null
  ignore: []
  categorical: []
  numeric: []
  missing: null
  separator: null
  decimal: null
  encoding: null
  header_row: null
  sheet: null
  image_size: null
  standardize: true
loss: null
prior:
  split: 0.5
  variance: 0.0001
  noise_on: []
  model: model.py:make
  model_args: {}
  features: none
  feature_args: {}
  backbone: null
  backbone_size: null
  frozen: true
  weights: null
  weights_never_saw_data: false
  train_only: []
  seed: 0
  epochs: 2
  lr:
    values:
    - 0.02
    - 0.05
  batch_size: 20
  optimizer: adamw
  schedule: one-cycle
  weight_decay: 0.01
  surrogate: cross-entropy
  label_smoothing: 0.0
  train_noise: true
  shift: 0
  flip: false
  precision: auto
posterior:
  objective: seeger
  start: best
  epochs: 2
  data_free_epochs: null
  lr:
    values:
    - 0.0001
    - 0.001
  batch_size: 50
  schedule: cosine
  rows: bound
  variance: layer
  variance_lr: 0.003
  sampling: weights
  surrogate: null
  z: 4.0
  sharpness: 1.0
  warm_up_epochs: 0
  lambda: 0.0
  gamma: null
  eps: null
  tail: empirical
  floor: 1e-12
  precision: auto
certificate:
  delta: 0.05
  bound: binomial
  draws: 3
  extra_bits: 1.0
  samples: 2
search:
  sampler: grid
  trials: 3
  pruning: none
  grace_epochs: 2
  parallel: null
resources:
  cpus: 1.0
  gpus: 0.0
  compile: false
