"""Each layer alone, through a model, since that is what gets compiled."""

import numpy as np

import arraynet as an

from .common import Timed, axes
from .devices import put, require, wait

# The shapes of a batch.
SIZES = {
    "small": {"rows": (32, 64), "images": (8, 8, 8, 8), "indices": (32, 4)},
    "large": {"rows": (512, 512), "images": (32, 28, 28, 32), "indices": (512, 16)},
}
# Each layer, made only when needed so that an older commit lacks just that one, and its input.
LAYERS = {
    "nothing": (lambda: an.Dropout(0.0), "rows"),
    "Dense": (lambda: an.Dense(256), "rows"),
    "BatchNorm": (lambda: an.BatchNorm(), "rows"),
    "LayerNorm": (lambda: an.LayerNorm(), "rows"),
    "Dropout": (lambda: an.Dropout(0.2), "rows"),
    "ReLU": (lambda: an.ReLU(), "rows"),
    "LeakyReLU": (lambda: an.LeakyReLU(), "rows"),
    "Sigmoid": (lambda: an.Sigmoid(), "rows"),
    "Tanh": (lambda: an.Tanh(), "rows"),
    "GELU": (lambda: an.GELU(), "rows"),
    "SiLU": (lambda: an.SiLU(), "rows"),
    "Softmax": (lambda: an.Softmax(), "rows"),
    "Standardize": (lambda: an.Standardize(), "rows"),
    "Residual": (lambda: an.Residual(an.ReLU()), "rows"),
    "Embedding": (lambda: an.Embedding(1000, 32), "indices"),
    "Flatten": (lambda: an.Flatten(), "images"),
    "Conv2D": (lambda: an.Conv2D(32, 3, padding="same"), "images"),
    "BatchNorm on images": (lambda: an.BatchNorm(), "images"),
    "MaxPool2D": (lambda: an.MaxPool2D(2), "images"),
    "AvgPool2D": (lambda: an.AvgPool2D(2), "images"),
    "GlobalAvgPool2D": (lambda: an.GlobalAvgPool2D(), "images"),
}
ONLY_FIRST = ("Standardize", "Embedding")


class _Alone(Timed):
    """A dense layer with two inputs comes first. It costs little, and needs the input's gradient.

    The layer "nothing" shows the cost of that one, the call, its checks and the loss.
    """

    params, param_names = axes(size=SIZES, layer=LAYERS)

    def build(self, device, compiled, size, name):
        require(device)
        make, kind = LAYERS[name]
        layers, shape = [make()], SIZES[size][kind]
        if name not in ONLY_FIRST:
            layers, shape = [an.Dense(shape[-1]), *layers], (*shape[:-1], 2)
        random = np.random.default_rng(0)
        indices = kind == "indices"
        x = random.integers(1000, size=shape) if indices else random.standard_normal(shape, "f4")
        self.x = put(x, device)
        loss, net = an.MeanSquaredError(), an.Sequential(*layers)
        return an.Model(net, loss=loss, optimizer=an.SGD(), seed=0, compile=compiled).build(self.x)


class Forward(_Alone):
    """In inference mode."""

    def setup(self, device, *others):
        self.model = self.build(device, *others)
        self.time_forward(device)

    def time_forward(self, device, *_):
        self.model(self.x)
        wait(device)


class Backward(_Alone):
    """In training mode."""

    def setup(self, device, compiled, *others):
        uncompiled = self.build(device, False, *others)
        self.y = uncompiled(self.x) + 1
        self.model = self.build(device, compiled, *others)
        self.time_forward_and_backward(device)

    def time_forward_and_backward(self, device, *_):
        self.model.gradients(self.x, self.y)
        wait(device)
