"""Small nets that, between them, have every layer, loss and optimizer. Each comes with its data."""

from typing import Any, NamedTuple

import numpy as np

import arraynet as an
from arraynet.arrays import to_numpy
from tests.formulas import Attention

BATCH_SIZE = 12
_ROWS = 3 * BATCH_SIZE
_rng = np.random.default_rng(0)


class Case(NamedTuple):
    layers: tuple[an.Layer, ...]
    x: Any
    y: Any
    settings: dict[str, Any]

    def model(self, **options):
        return an.Model(an.Sequential(*self.layers), seed=0, **self.settings | options)

    def trained(self, put, **options):
        """The losses, the parameters' moves and the state after two epochs, as NumPy arrays."""
        model, x, y = self.model(**options), put(self.x), put(self.y)
        start = model.build(x).params
        history = model.fit(x, y, epochs=2, batch_size=BATCH_SIZE)
        moves = {name: param - start[name] for name, param in model.params.items()}
        results = {"losses": history["loss"], "outputs": model(x), **moves, **model.state}
        return {name: to_numpy(value) for name, value in results.items()}


# A large `eps` keeps adaptive rules from magnifying the rounding in a gradient that should be 0.
CASES = {
    "dense": Case(
        (
            *(an.Standardize(), an.Dense(33), an.BatchNorm(), an.ReLU(), an.Dropout(0.2)),
            *(an.Residual(an.Dense(33), an.Tanh()), an.Dense(5)),
        ),
        3 * _rng.normal(size=(_ROWS, 7)) + 5,
        _rng.integers(5, size=_ROWS),
        {"loss": an.SoftmaxCrossEntropy(), "optimizer": an.Adam(0.01, eps=0.01), "l2": 0.01},
    ),
    "images": Case(
        (
            *(an.Conv2D(5, 3, padding="same"), an.BatchNorm(), an.LeakyReLU(), an.MaxPool2D(2)),
            *(an.Conv2D(6, (2, 3), stride=2, padding="same"), an.SiLU(), an.AvgPool2D(2, 1)),
            *(an.GlobalAvgPool2D(), an.Dense(2)),
        ),
        _rng.normal(size=(_ROWS, 11, 12, 2)),
        _rng.integers(2, size=(_ROWS, 2)),
        {"loss": an.BinaryCrossEntropy(), "optimizer": an.Momentum(0.05), "clip_norm": 0.1},
    ),
    "sequences": Case(
        (an.Embedding(11, 8), an.LayerNorm(), Attention(), an.GELU(), an.Flatten(), an.Dense(1)),
        _rng.integers(11, size=(_ROWS, 6)),
        _rng.normal(size=_ROWS),
        {"loss": an.MeanSquaredError(), "optimizer": an.RMSProp(0.001, eps=0.01)},
    ),
    "counts": Case(
        (an.Dense(4), an.Sigmoid(), an.Tanh(), an.Dense(4), an.Softmax(), an.Dense(2)),
        _rng.integers(4, size=(_ROWS, 3), dtype=np.uint8),
        _rng.poisson(1, (_ROWS, 2)),
        {"loss": an.PoissonDeviance(), "optimizer": an.AdaGrad(0.01, eps=0.01)},
    ),
}
