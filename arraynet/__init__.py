"""Neural networks written once against the Array API, and compiled for speed."""

from arraynet import tuning
from arraynet.compiler.interface import CompileError
from arraynet.formats.checkpoint import ModelFileError, load
from arraynet.initializers import Glorot, GlorotUniform, He, Initializer, Normal, Xavier
from arraynet.inspection.diagnosis import diagnose
from arraynet.inspection.gradient_check import check_gradients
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
from arraynet.objectives import BatchObjective
from arraynet.optimizers import SGD, AdaGrad, Adam, Momentum, Optimizer, RMSProp
from arraynet.poisson import PoissonDeviance
from arraynet.schedules import (
    Constant,
    CosineDecay,
    ExponentialDecay,
    InverseTimeDecay,
    Schedule,
    StepDecay,
)
from arraynet.training.callbacks import Callback
from arraynet.training.checkpointing import Checkpoint
from arraynet.training.early_stopping import EarlyStopping
from arraynet.training.fitting import DivergenceError
from arraynet.training.history import History
from arraynet.training.model import Model
from arraynet.training.splitting import split
from arraynet.tuning import tune

__all__ = [
    "SGD",
    "AdaGrad",
    "Adam",
    "BatchNorm",
    "BatchObjective",
    "BinaryCrossEntropy",
    "Callback",
    "Checkpoint",
    "CompileError",
    "Constant",
    "Context",
    "CosineDecay",
    "Dense",
    "DivergenceError",
    "Dropout",
    "EarlyStopping",
    "ExponentialDecay",
    "Flatten",
    "Glorot",
    "GlorotUniform",
    "He",
    "History",
    "Initializer",
    "InverseTimeDecay",
    "Layer",
    "LeakyReLU",
    "Loss",
    "MeanSquaredError",
    "Model",
    "ModelFileError",
    "Momentum",
    "Normal",
    "Optimizer",
    "PoissonDeviance",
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
    "check_gradients",
    "diagnose",
    "load",
    "split",
    "tune",
    "tuning",
]
