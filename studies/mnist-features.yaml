# The features and the linear head of mnist-data-free.yaml, with an ordinary split: the prior is trained on 70%
# of the rows. It shows what a prior that has seen no data costs.
data:
  source: mnist
  sealed: 0                  # one study spends all rows

prior:
  split: 0.7
  model: linear
  epochs: 20
  lr: [0.01, 0.03, 0.1]
  weight_decay: 0
  variance: 1e-6
  features: deskew+hog-dct
  feature_args: {grid: 7, gamma: 1.0, centering: 1.0}

posterior: {epochs: 1, lr: 1e-6}
certificate: {delta: 0.05, extra_bits: 8}
search: {sampler: grid}
