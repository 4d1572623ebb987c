"""Whole networks in training."""

from dataclasses import dataclass

import arraynet as an

from .common import Timed, axes, workload
from .devices import DEVICES, wait
from .networks import NETWORKS


class Step(Timed):
    params, param_names = axes(network=NETWORKS)

    def setup(self, device, compiled, name):
        network, self.x, self.y = workload(name, device, steps=1)
        self.model = network.model(compile=compiled)
        self.time_train_step(device)

    def time_train_step(self, device, *_):
        self.model.train_step(self.x, self.y)
        wait(device)


class Epoch(Timed):
    params, param_names = axes(network=NETWORKS)
    warmup_time = 0

    def setup(self, device, compiled, name):
        self.network, self.x, self.y = workload(name, device)
        self.model = self.network.model(compile=compiled)
        self.time_fit(device)

    def time_fit(self, device, *_):
        self.model.fit(self.x, self.y, epochs=1, batch_size=self.network.batch, progress=False)
        wait(device)


class OddEpoch(Epoch):
    params = DEVICES, [True], ["batch-8192", "20000-features", "gelu", "conv-large"]


@dataclass(frozen=True)
class Softsign(an.Layer):
    def forward(self, params, state, x, ctx):
        return x / (1 + ctx.xp.abs(x)), None, state


class OwnLoop(Timed):
    """Single calls on a small network with a user's own layer, where Python's share is largest."""

    params, param_names = axes()

    def setup(self, device, compiled):
        network, self.x, self.y = workload("tiny", device, steps=1)
        net = an.Sequential(an.Dense(32), Softsign(), an.Dense(network.classes))
        parts = {"loss": an.SoftmaxCrossEntropy(), "optimizer": an.Adam()}
        self.model = an.Model(net, seed=0, compile=compiled, **parts)
        self.time_gradients_and_update(device)
        self.time_predict(device)

    def time_gradients_and_update(self, device, *_):
        self.model.apply_gradients(self.model.gradients(self.x, self.y)[1])
        wait(device)

    def time_predict(self, device, *_):
        self.model.predict(self.x)
        wait(device)


class Memory:
    """The host's memory: that of the whole process, with its imports and the data."""

    params, param_names = axes(network=("tabular", "wide", "conv"))

    def setup(self, device, _compiled, name):
        self.network, self.x, self.y = workload(name, device)

    def peakmem_fit_and_predict(self, _device, compiled, _name):
        model = self.network.model(compile=compiled)
        model.fit(self.x, self.y, epochs=1, batch_size=self.network.batch, progress=False)
        model.predict(self.x)
