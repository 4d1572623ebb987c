"""The test error on real data, so that no gain in speed comes at its cost unseen."""

import os
import runpy
from pathlib import Path

import numpy as np

import arraynet as an

from .common import axes
from .devices import put, require

# Where Debian's dataset-fashion-mnist package puts the IDX files.
FASHION_MNIST = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
EPOCHS = {"digits": 20, "breast_cancer": 20, "wine": 20, "fashion_mnist": 1}


def load(name):
    """The training pair and the test pair."""
    if name == "fashion_mnist":
        if not FASHION_MNIST.is_dir():
            raise NotImplementedError("FASHION_MNIST names no folder")
        idx = runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/idx.py"))
        return [(x.reshape(len(x), -1), y) for x, y in idx["load"](FASHION_MNIST)]
    from sklearn import datasets

    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    # Every third row, so that the split does not depend on the code under test.
    held_out = np.arange(len(x)) % 3 == 0
    return [(x[rows], y[rows]) for rows in (~held_out, held_out)]


class Error:
    params, param_names = axes(data=EPOCHS)
    unit = "% wrong"

    def setup(self, device, _compiled, name):
        require(device)
        self.train, self.test = (
            (put(x.astype("float32"), device), put(y, device)) for x, y in load(name)
        )

    def track_test_error(self, _device, compiled, name):
        blocks = [(an.Dense(n), an.BatchNorm(), an.ReLU(), an.Dropout(0.2)) for n in (256, 128)]
        logits = an.Dense(int(self.train[1].max()) + 1)
        net = an.Sequential(an.Standardize(), *blocks[0], *blocks[1], logits)
        loss, optimizer = an.SoftmaxCrossEntropy(), an.Adam(1e-3)
        model = an.Model(net, loss=loss, optimizer=optimizer, seed=0, compile=compiled)
        model.fit(*self.train, epochs=EPOCHS[name], progress=False)
        return 100 * (1 - model.evaluate(*self.test)["accuracy"])
