# Parkinson's telemonitoring (Tsanas, Little, McSharry and Ramig, 2009): 5,875 recordings of 42 people.
# Give the file by --set data.source=PATH.
data:
  source: data/parkinsons.csv
  sealed: 0                  # one study spends all rows
  target: total_UPDRS
  group: "subject#"          # one person's recordings are not independent
  ignore: [motor_UPDRS]      # it is a part of the target

task: regression
loss: {name: absolute, clip: 30}   # points of the rating scale
