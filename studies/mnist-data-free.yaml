# MNIST (LeCun, Cortes and Burges, 1998) with a prior that has seen no data: a Gaussian linear head on
# fixed features. A linear classifier ignores the scale of its weights, so one variance is enough.
data:
  source: mnist
  sealed: 0                  # one study spends all rows

prior:
  split: 0
  variance: 1.0
  model: linear
  features: deskew+hog-dct
  feature_args: {grid: 7, gamma: 1.0, centering: 1.0}

posterior:
  epochs: 40
  warm_up_epochs: 3
  lr: 0.15
  batch_size: 500
  variance: weight
  variance_lr: 0.02
  sampling: outputs
  surrogate: soft-error
  sharpness: [3, 5]

certificate: {delta: 0.05, extra_bits: 8, draws: 100, samples: 8}
search: {sampler: grid}
