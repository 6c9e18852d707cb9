"""Hyperparameter studies that end in a network with a risk certificate."""

__version__ = "0.1.0"
