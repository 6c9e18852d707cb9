# Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017) with a prior that has seen no data: a Gaussian linear head on
# fixed features. A linear classifier ignores the scale of its weights, so one variance is enough.
data:
  source: fashion-mnist
  sealed: 0                  # one study spends all rows

prior:
  split: 0
  variance: 1.0
  model: linear
  features: hog-dct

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
