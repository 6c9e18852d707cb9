# CIFAR-10 (Krizhevsky, 2009) as a folder of images, on a frozen ImageNet backbone.
# Needs the `backbones` extra. Give the folder by --set data.source=PATH.
data:
  source: data/cifar10-jpeg
  sealed: 0                  # one study spends all rows

prior:
  backbone: timm/resnet18.a1_in1k
  backbone_size: 64
  weights_never_saw_data: true   # ImageNet and CIFAR-10 were collected apart
  split: 0.5
  variance: 1e-6

search: {trials: 4}
