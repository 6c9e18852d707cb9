# Adult (Becker and Kohavi, 1996), cut to 4% high incomes by `python -m benchmarks.rare_adult adult.csv OUT.csv`.
# Give that file by --set data.source=PATH.
data:
  source: data/adult-rare.csv
  sealed: 0                  # one study spends all rows
  target: Income
  positive: ">50K"

claims:
  - {metric: recall, at_least: 0.8}        # the requirement, which sets the threshold
  - {metric: false_positive_rate}          # the goal of the search
  - {metric: recall, by: Sex}
  - {metric: false_positive_rate, by: Sex}
