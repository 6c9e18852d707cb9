# California housing (Pace and Barry, 1997). Give the file by --set data.source=PATH.
data:
  source: data/california-housing.csv
  target: median_house_value

task: regression
loss: {name: absolute, clip: 200000}   # dollars
