# Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017) with a prior that has seen no data: a Gaussian linear head on
# fixed features. A linear classifier ignores the scale of its weights, so one variance is enough.
data:
  source: fashion-mnist

prior:
  split: 0
  variance: 1.0
  model: linear
  features: gradients
  feature_args: {orientations: 20, selectivity: 12.0, softening: 0.3, cell: {values: [3, 4]}, step: 3}

posterior:
  epochs: 20
  warm_up_epochs: 5
  lr: 0.15
  batch_size: 250
  variance: weight
  variance_lr: 0.01
  sampling: outputs
  surrogate: soft-error
  sharpness: [1.5, 2.5]

certificate: {delta: 0.05, extra_bits: 8, draws: 100, samples: 8}
search: {sampler: grid}
