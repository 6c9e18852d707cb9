# CIFAR-10 (Krizhevsky, 2009) from scratch, as a folder of images with train/CLASS and test/CLASS.
# Give the folder by --set data.source=PATH, or download the original with --set data.source=cifar10.
data:
  source: data/cifar10-jpeg
  sealed: 0                  # one study spends all rows

prior:
  split: 0.75
  variance: [1e-8, 1e-6]
  train_noise: false
  model: convnet
  model_args: {width: 32}
  epochs: 32
  optimizer: muon
  lr: 1e-2
  weight_decay: 0.05
  label_smoothing: 0.1
  shift: 3
  flip: true

posterior: {start: last, epochs: [0, 1], lr: 1e-6}
certificate: {delta: 0.05, extra_bits: 8, samples: 2}
search: {sampler: grid, parallel: 1}
