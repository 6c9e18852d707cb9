# Compares an objective and a bound of your own with pbtune's, on handwritten digits (Alpaydin and Kaynak, 1998).
# The prior has seen no data, so the objective does all the work.
#
#   pbtune run examples/own_objective/study.yaml --in-process
#   pbtune ui                        # compare the trials by posterior.objective; bound/pinsker is beside bound/*
#   pbtune report runs/own-objective
name: own-objective

data:
  source: digits

prior: {split: 0, model: linear, variance: 0.1}

posterior:
  objective: [seeger, mine.py:bernstein]
  lr: [0.02, 0.1]
  epochs: 10
  keep: last                 # to compare what the objectives train, not their best epochs
  batch_size: 64

certificate:
  also_log: [mine.py:pinsker]

search: {sampler: grid}
