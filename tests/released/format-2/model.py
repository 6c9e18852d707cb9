from torch import nn


def make(in_features, num_classes):
    return nn.Sequential(nn.Linear(in_features, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, num_classes))
