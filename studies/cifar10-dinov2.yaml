# CIFAR-10 (Krizhevsky, 2009) as a folder of images, on a frozen DINOv2 (Oquab et al., 2024) at 7 x 7 patches.
# Needs the `backbones` extra. benchmarks/cifar10_dinov2.py runs it on 10,000 of the images.
data:
  source: data/cifar10-jpeg
  sealed: 0                  # one study spends all rows

prior:
  backbone: hf/facebook/dinov2-small
  backbone_size: 98
  weights_never_saw_data: true   # its authors do not list CIFAR-10 among the sources of its training set
  split: 0.7
  variance: 1e-6
  lr: [3e-4, 1e-3]
  weight_decay: 0.3
  label_smoothing: 0.1
  epochs: 10

search: {trials: 4}
