# Banking77 (Casanueva, Temčinas, Gerz, Henderson and Vulić, 2020): 77 intents, from raw text, with default settings.
# Needs the `backbones` extra. Give the table by --set data.source=PATH.
data:
  source: data/banking77.csv
  target: category
  text: [text]

prior:
  weights_never_saw_data: true   # the default encoder's card does not list Banking77 among its training sets
