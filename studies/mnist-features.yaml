# The features and the linear head of mnist-data-free.yaml, with an ordinary split: the prior is trained on half
# of the rows. It shows what a prior that has seen no data costs.
data:
  source: mnist
  sealed: 0                  # one study spends all rows

prior:
  split: 0.5
  model: linear
  features: deskew+hog-dct
  feature_args: {grid: 7, gamma: 1.0, centering: 1.0}

certificate: {delta: 0.05, extra_bits: 8}
search: {trials: 4}
