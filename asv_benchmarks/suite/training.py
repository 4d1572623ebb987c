"""Whole networks in training."""

from .common import Timed, axes, workload
from .devices import wait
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


class Memory:
    """The host's memory: that of the whole process, with its imports and the data."""

    params, param_names = axes(network=("tabular", "wide", "conv"))

    def setup(self, device, _compiled, name):
        self.network, self.x, self.y = workload(name, device)

    def peakmem_fit_and_predict(self, _device, compiled, _name):
        model = self.network.model(compile=compiled)
        model.fit(self.x, self.y, epochs=1, batch_size=self.network.batch, progress=False)
        model.predict(self.x)
