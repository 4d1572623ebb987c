"""The layers. Each has its forward and backward pass side by side, against the Array API."""

from arraynet.layers.activations import LeakyReLU, ReLU, Sigmoid, Softmax, Tanh
from arraynet.layers.base import Context, Layer
from arraynet.layers.batch_norm import BatchNorm
from arraynet.layers.convolution import Conv2D
from arraynet.layers.dense import Dense
from arraynet.layers.dropout import Dropout
from arraynet.layers.embedding import Embedding
from arraynet.layers.flatten import Flatten
from arraynet.layers.gated import GELU, SiLU
from arraynet.layers.layer_norm import LayerNorm
from arraynet.layers.pooling import AvgPool2D, GlobalAvgPool2D, MaxPool2D
from arraynet.layers.residual import Residual
from arraynet.layers.sequential import Sequential
from arraynet.layers.standardize import Standardize

__all__ = [
    "GELU",
    "AvgPool2D",
    "BatchNorm",
    "Context",
    "Conv2D",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "GlobalAvgPool2D",
    "Layer",
    "LayerNorm",
    "LeakyReLU",
    "MaxPool2D",
    "ReLU",
    "Residual",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Standardize",
    "Tanh",
]
