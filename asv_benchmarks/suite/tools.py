"""What surrounds training, on the CPU with default settings."""

import tempfile
from pathlib import Path

import arraynet as an

from .common import Timed, workload


class Tools(Timed):
    params, param_names = ["tabular", "mnist"], ("network",)

    def setup(self, name):
        network, self.x, self.y = workload(name, "cpu")
        self.batch = self.x[: network.batch], self.y[: network.batch]
        self.model = network.model()
        self.model.gradients(*self.batch)
        self.model.evaluate(self.x, self.y)
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name, "model.safetensors")
        self.model.save(self.path)

    def teardown(self, _):
        self.folder.cleanup()

    def time_evaluate(self, _):
        self.model.evaluate(self.x, self.y)

    def time_gradients(self, _):
        self.model.gradients(*self.batch)

    def time_check_gradients(self, _):
        an.check_gradients(self.model, *self.batch)

    def time_diagnose(self, _):
        an.diagnose(self.model, self.x, self.y)

    def time_split(self, _):
        an.split(self.x, self.y, seed=0)

    def time_save(self, _):
        self.model.save(self.path)

    def time_load(self, _):
        an.load(self.path)
