# Handwritten digits (Alpaydin and Kaynak, 1998): 1,797 images that need no download.
# They come from 13 writers, so the bound is for more digits by those 13, and not for a new writer's.
# `pbtune check` shows what this file allows; `pbtune schema` lists every key.
name: quickstart
seed: 0

data:
  source: digits
  sealed: 0.3                # no study reads these rows; `pbtune unseal` certifies the winner on them

# Whatever the prior depends on. Each key has finitely many values, and the certificate pays for all of them.
prior:
  # This share of the rows trains the prior, and the bound is measured on the rest. A list is searched.
  # Half gives the lowest bound. With 0.02 the prior is poor, and the posterior shows what it can add.
  split: [0.02, 0.5]
  variance: [1e-4, 1e-3]
  model: convnet
  model_args: {width: 16, stages: [2, 1]}
  epochs: 20
  lr: 1e-2
  batch_size: 32
  label_smoothing: 0.1

# Free: ranges here may be continuous, and cost the certificate nothing.
posterior:
  objective: [seeger, renyi]
  lr: {min: 2e-4, max: 2e-3, log: true}
  epochs: 2                  # a trial keeps its best epoch, which may be 0: the prior itself
  batch_size: 64

certificate:
  delta: 0.05                # the certificate holds with probability 1 - delta

search:
  sampler: tpe
  trials: 10
