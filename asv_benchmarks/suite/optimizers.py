"""Each optimizer's update of one dense layer."""

import numpy as np

import arraynet as an

from .common import Timed, axes
from .devices import put, require, wait

WIDTHS = {"small": 64, "large": 1024}
OPTIMIZERS = {
    "SGD": an.SGD(1e-3),
    "Momentum": an.Momentum(1e-3),
    "Nesterov": an.Momentum(1e-3, nesterov=True),
    "AdaGrad": an.AdaGrad(1e-3),
    "RMSProp": an.RMSProp(1e-3),
    "Adam": an.Adam(1e-3),
    "AdamW": an.Adam(1e-3, weight_decay=0.01),
}


class Optimizer(Timed):
    params, param_names = axes(size=WIDTHS, optimizer=OPTIMIZERS)

    def setup(self, device, compiled, size, name):
        require(device)
        random, width = np.random.default_rng(0), WIDTHS[size]
        self.model = an.Model(
            an.Sequential(an.Dense(width)),
            loss=an.MeanSquaredError(),
            optimizer=OPTIMIZERS[name],
            seed=0,
            compile=compiled,
        ).build(put(np.zeros((1, width), np.float32), device))
        self.grads = {
            key: put(random.standard_normal(param.shape, np.float32), device)
            for key, param in self.model.params.items()
        }
        self.time_apply_gradients(device)

    def time_apply_gradients(self, device, *_):
        self.model.apply_gradients(self.grads)
        wait(device)
