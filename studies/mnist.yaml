# MNIST (LeCun, Cortes and Burges, 1998), for a tight certificate in minutes on a CPU.
data:
  source: mnist
  sealed: 0                  # one study spends all rows

prior:
  split: 0.5
  variance: [1e-8, 1e-6]
  train_noise: false
  model: convnet
  model_args: {width: 24}
  epochs: 20
  optimizer: muon
  lr: 1e-2
  weight_decay: 0.05
  label_smoothing: 0.1
  shift: 2

posterior: {start: last, epochs: [0, 1], lr: 1e-6}
certificate: {delta: 0.05, extra_bits: 8, samples: 2}
search: {sampler: grid, parallel: 1}
