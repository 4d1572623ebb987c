"""Neural networks written once against the Array API, and compiled for speed."""

from arraynet.initializers import Glorot, He, Initializer, Normal, Xavier
from arraynet.layers import (
    BatchNorm,
    Context,
    Dense,
    Dropout,
    Flatten,
    Layer,
    LeakyReLU,
    ReLU,
    Sequential,
    Sigmoid,
    Softmax,
    Standardize,
    Tanh,
)
from arraynet.losses import BinaryCrossEntropy, Loss, MeanSquaredError, SoftmaxCrossEntropy
from arraynet.optimizers import SGD, AdaGrad, Adam, Momentum, Optimizer, RMSProp
from arraynet.schedules import (
    Constant,
    CosineDecay,
    ExponentialDecay,
    InverseTimeDecay,
    Schedule,
    StepDecay,
)
from arraynet.training.callbacks import Callback
from arraynet.training.fitting import DivergenceError
from arraynet.training.history import History
from arraynet.training.model import Model

__all__ = [
    "SGD",
    "AdaGrad",
    "Adam",
    "BatchNorm",
    "BinaryCrossEntropy",
    "Callback",
    "Constant",
    "Context",
    "CosineDecay",
    "Dense",
    "DivergenceError",
    "Dropout",
    "ExponentialDecay",
    "Flatten",
    "Glorot",
    "He",
    "History",
    "Initializer",
    "InverseTimeDecay",
    "Layer",
    "LeakyReLU",
    "Loss",
    "MeanSquaredError",
    "Model",
    "Momentum",
    "Normal",
    "Optimizer",
    "RMSProp",
    "ReLU",
    "Schedule",
    "Sequential",
    "Sigmoid",
    "Softmax",
    "SoftmaxCrossEntropy",
    "Standardize",
    "StepDecay",
    "Tanh",
    "Xavier",
]
