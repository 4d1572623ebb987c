"""Whole networks in inference."""

from .common import Timed, axes, workload
from .devices import wait
from .networks import NETWORKS


class Predict(Timed):
    params, param_names = axes(rows=("one", "all"), network=NETWORKS)

    def setup(self, device, compiled, rows, name):
        network, x, _ = workload(name, device)
        self.x = x[:1] if rows == "one" else x
        self.model = network.model(compile=compiled).build(self.x)
        self.time_predict_proba(device)

    def time_predict_proba(self, device, *_):
        self.model.predict_proba(self.x)
        wait(device)
