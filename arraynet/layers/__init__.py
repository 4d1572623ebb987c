"""The layers. Each has its forward and backward pass side by side, against the Array API."""

from arraynet.layers.activations import LeakyReLU, ReLU, Sigmoid, Softmax, Tanh
from arraynet.layers.base import Context, Layer
from arraynet.layers.batch_norm import BatchNorm
from arraynet.layers.dense import Dense
from arraynet.layers.dropout import Dropout
from arraynet.layers.flatten import Flatten
from arraynet.layers.sequential import Sequential
from arraynet.layers.standardize import Standardize

__all__ = [
    "BatchNorm",
    "Context",
    "Dense",
    "Dropout",
    "Flatten",
    "Layer",
    "LeakyReLU",
    "ReLU",
    "Sequential",
    "Sigmoid",
    "Softmax",
    "Standardize",
    "Tanh",
]
