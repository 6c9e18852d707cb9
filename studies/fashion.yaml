# Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), for the tightest certificate in under an hour on a CPU.
data:
  source: fashion-mnist
  sealed: 0                  # one study spends all rows

prior:
  split: 0.75
  variance: [1e-8, 1e-6]
  train_noise: false
  model: convnet
  model_args: {width: 32}
  epochs: 24
  optimizer: muon
  lr: 1e-2
  weight_decay: 0.05
  label_smoothing: 0.1
  shift: 1
  flip: true

posterior: {start: last, epochs: [0, 1], lr: 1e-6}
certificate: {delta: 0.05, extra_bits: 8, samples: 2}
search: {sampler: grid, parallel: 1}
