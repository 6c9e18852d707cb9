name: claims
seed: 0
task: classification
data:
  source: claims.csv
  root: null
  target: outcome
  positive: null
  group: null
  test: null
  ignore: []
  categorical: []
  text: []
  numeric: []
  missing: null
  separator: null
  decimal: null
  encoding: null
  header: null
  header_row: null
  sheet: null
  image_size: null
  mixed_size: null
  resampling: null
  pixel_range: null
  standardize: true
loss: null
claims:
- metric: recall
  at_least: 0.5
- metric: false_positive_rate
- metric: error
  by: plan
- metric: balanced_error
prior:
  split: 0.5
  variance: 0.0001
  noise_on: []
  model: linear
  model_args: {}
  bins: 0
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
  steps: null
  lr: 0.02
  batch_size: 20
  optimizer: adamw
  schedule: one-cycle
  weight_decay: 0.01
  surrogate: cross-entropy
  label_smoothing: 0.0
  class_weights: auto
  train_noise: true
  shift: 0
  flip: false
  precision: auto
posterior:
  objective: seeger
  start: best
  epochs: 2
  keep: null
  data_free_epochs: null
  lr: 0.0001
  batch_size: 50
  schedule: cosine
  rows: bound
  variance: fixed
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
  bound: hammer
  draws: 1
  extra_bits: 0.0
  samples: 2
  also_log: []
search:
  sampler: grid
  trials: null
  start_with: null
  pruning: none
  grace_epochs: 2
  parallel: null
  timeout: null
  trial_timeout: null
resources:
  cpus: 1.0
  gpus: 0.0
  compile: false
versions:
  accounting: 2
  reader: 2
  preprocessing: 2
