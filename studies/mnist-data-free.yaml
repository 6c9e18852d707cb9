# MNIST (LeCun, Cortes and Burges, 1998) with a prior that has seen no data: a Gaussian linear head on
# fixed features. A linear classifier ignores the scale of its weights, so one variance is enough.
data:
  source: mnist

prior:
  split: 0
  variance: 1.0
  model: linear
  features: [gradients, gradients+fourier]
  feature_args: {orientations: 16, selectivity: 8.0, softening: 0.3, cell: 6, step: 4, bandwidth: 0.8}

posterior:
  epochs: 20
  warm_up_epochs: 3
  lr: 0.15
  batch_size: 250
  variance: weight
  variance_lr: 0.01
  sampling: outputs
  surrogate: soft-error
  sharpness: [2, 4]

certificate: {delta: 0.05, extra_bits: 8, draws: 100, samples: 8}
search: {sampler: grid}
