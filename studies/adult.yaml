# Adult (Becker and Kohavi, 1996), with default settings. Give the file by --set data.source=PATH.
data:
  source: data/adult.csv
  target: Income
