"""Neural networks written once against the Array API, and compiled for speed."""

from arraynet import derived, tuning
from arraynet.compiler.differentiation import Tape
from arraynet.compiler.interface import CompileError
from arraynet.formats.checkpoint import ModelFileError, load
from arraynet.formats.onnx import export_onnx
from arraynet.initializers import Glorot, GlorotUniform, He, Initializer, Normal, Xavier
from arraynet.inspection.diagnosis import diagnose
from arraynet.inspection.gradient_check import check_gradients
from arraynet.layers import (
    GELU,
    AvgPool2D,
    BatchNorm,
    Context,
    Conv2D,
    Dense,
    Dropout,
    Embedding,
    Flatten,
    GlobalAvgPool2D,
    Layer,
    LayerNorm,
    LeakyReLU,
    MaxPool2D,
    ReLU,
    Residual,
    Sequential,
    Sigmoid,
    SiLU,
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
    "GELU",
    "SGD",
    "AdaGrad",
    "Adam",
    "AvgPool2D",
    "BatchNorm",
    "BatchObjective",
    "BinaryCrossEntropy",
    "Callback",
    "Checkpoint",
    "CompileError",
    "Constant",
    "Context",
    "Conv2D",
    "CosineDecay",
    "Dense",
    "DivergenceError",
    "Dropout",
    "EarlyStopping",
    "Embedding",
    "ExponentialDecay",
    "Flatten",
    "GlobalAvgPool2D",
    "Glorot",
    "GlorotUniform",
    "He",
    "History",
    "Initializer",
    "InverseTimeDecay",
    "Layer",
    "LayerNorm",
    "LeakyReLU",
    "Loss",
    "MaxPool2D",
    "MeanSquaredError",
    "Model",
    "ModelFileError",
    "Momentum",
    "Normal",
    "Optimizer",
    "PoissonDeviance",
    "RMSProp",
    "ReLU",
    "Residual",
    "Schedule",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "SoftmaxCrossEntropy",
    "Standardize",
    "StepDecay",
    "Tanh",
    "Xavier",
    "check_gradients",
    "diagnose",
    "export_onnx",
    "load",
    "split",
    "tune",
    "tuning",
]

derived.record_with(Tape)
