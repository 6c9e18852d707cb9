# Viallard, Germain, Habrard and Morvant (2023), sections 5.3 and Appendix K, on MNIST.
# The full grid is 320 trials, for a GPU cluster. docs/paper.md narrows it to run on a CPU.
data:
  source: mnist
  sealed: 0                  # one study spends all rows

prior:
  split: [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
  variance: [1e-6, 1e-5, 1e-4, 1e-3]
  model: allconv
  epochs: 10
  lr: 1e-3
  batch_size: 32
  optimizer: adam
  schedule: constant
  weight_decay: 0
  surrogate: bounded-cross-entropy

posterior:
  objective: [renyi, rivasplata, blanchard, catoni]
  lr: [1e-6, 1e-4]
  epochs: 1
  data_free_epochs: 11
  keep: last
  batch_size: 32
  schedule: constant

certificate: {delta: 0.05, bound: renyi, samples: 400}
search: {sampler: grid}
resources: {cpus: 1, gpus: 0.5}
