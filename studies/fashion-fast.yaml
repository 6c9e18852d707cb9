# Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017) in about a minute: one small prior serves every trial.
data:
  source: fashion-mnist
  sealed: 0                  # one study spends all rows

prior:
  split: 0.7
  variance: [1e-9, 1e-8, 1e-7, 1e-6]
  train_noise: false
  model: convnet
  model_args: {width: 16, stages: [1, 1, 1]}
  epochs: 3
  optimizer: muon
  lr: 1e-2
  weight_decay: 0.05
  label_smoothing: 0.1

posterior: {start: last, epochs: 0}
certificate: {delta: 0.05, extra_bits: 8, samples: 1}
search: {sampler: grid, parallel: 1}   # a second worker would only wait for the prior
