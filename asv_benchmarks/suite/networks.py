"""The classifiers that the benchmarks time, in a form from which any library can build them.

All are trained by Adam at `LEARNING_RATE`, on softmax cross-entropy, in a new order each epoch.
A network is a run of blocks, and then a dense layer that gives the logits.
"""

from typing import NamedTuple

import numpy as np

LEARNING_RATE = 1e-3


class Network(NamedTuple):
    sample: tuple[int, ...]
    """The shape of one row. Images are channels-last."""
    widths: tuple[int, ...]
    """Of the dense blocks: Dense, BatchNorm, the activation and Dropout."""
    classes: int
    batch: int
    steps: int
    """In an epoch."""
    dropout: float = 0.0
    batch_norm: bool = True
    channels: tuple[int, ...] = ()
    """Of the blocks before those: padded Conv2D, BatchNorm, the activation and MaxPool2D(2)."""
    kernel: int = 3
    """The side of each Conv2D's kernel, which is odd."""
    activation: str = "ReLU"
    """Its name in both arraynet and PyTorch."""
    dtype: str = "float32"

    def data(self):
        """Gaussian rows, and labels that a linear rule can learn."""
        random = np.random.default_rng(0)
        rows, features = self.batch * self.steps, int(np.prod(self.sample))
        x = random.standard_normal((rows, features), self.dtype)
        rule = random.standard_normal((features, self.classes), self.dtype)
        return x.reshape(rows, *self.sample), np.argmax(x @ rule, axis=1)

    def model(self, **options):
        """The network as an arraynet model. `options` go to `Model`."""
        import arraynet as an

        layers = []
        activation = [an.BatchNorm()] * self.batch_norm + [getattr(an, self.activation)()]
        for channels in self.channels:
            convolution = an.Conv2D(channels, self.kernel, padding="same")
            layers += [convolution, *activation, an.MaxPool2D(2)]
        layers += [an.Flatten()] if self.channels else []
        for width in self.widths:
            layers += [an.Dense(width), *activation]
            layers += [an.Dropout(self.dropout)] if self.dropout else []
        net = an.Sequential(*layers, an.Dense(self.classes))
        loss, optimizer = an.SoftmaxCrossEntropy(), an.Adam(LEARNING_RATE)
        return an.Model(net, loss=loss, optimizer=optimizer, **{"seed": 0} | options)

    def dense_inputs(self):
        """How many features reach the first dense layer."""
        if not self.channels:
            return self.sample[0]
        height, width = (side >> len(self.channels) for side in self.sample[:2])
        return height * width * self.channels[-1]

    def __str__(self):
        sizes = [
            "x".join(map(str, self.sample)),
            *(f"conv{self.kernel}x{c}" for c in self.channels),
        ]
        sizes += map(str, (*self.widths, self.classes))
        parts = ["-".join(sizes), *["BatchNorm"] * self.batch_norm, self.activation]
        parts += [f"dropout {self.dropout}"] if self.dropout else []
        return ", ".join([*parts, f"batch {self.batch}", self.dtype])


NETWORKS = {
    "tiny": Network((20,), (32, 32), classes=2, batch=32, steps=4000, batch_norm=False),
    "tabular": Network((54,), (128, 128), classes=7, batch=128, steps=600, dropout=0.1),
    "deep": Network((100,), (100,) * 6, classes=10, batch=100, steps=300, dropout=0.1),
    "mnist": Network((784,), (256, 128), classes=10, batch=128, steps=234, dropout=0.2),
    "wide": Network((1024,), (1024, 1024), classes=10, batch=512, steps=16, dropout=0.2),
    "conv": Network(
        (28, 28, 1), (128,), classes=10, batch=64, steps=30, dropout=0.2, channels=(16, 32)
    ),
}
HUGE = Network((4096,), (4096, 4096), classes=10, batch=4096, steps=8, dropout=0.2)
"""For a GPU only."""

_MIDDLING = Network((77,), (190, 75), classes=5, batch=96, steps=400, dropout=0.1)
ODD = {
    "batch-2": _MIDDLING._replace(batch=2, steps=2000, batch_norm=False),
    "batch-8192": _MIDDLING._replace(batch=8192, steps=12),
    "50-layers": _MIDDLING._replace(widths=(48,) * 50, steps=100),
    "1000-classes": _MIDDLING._replace(classes=1000, steps=150),
    "20000-features": _MIDDLING._replace(sample=(20000,), steps=16),
    "float64": _MIDDLING._replace(dtype="float64"),
    **{
        name.lower(): _MIDDLING._replace(activation=name)
        for name in ("ReLU", "LeakyReLU", "Tanh", "Sigmoid", "GELU", "SiLU")
    },
    "conv-colour": Network((32, 32, 3), (64,), 10, batch=32, steps=20, channels=(24, 48, 64)),
    "conv-5x5": Network((40, 24, 2), (50,), 4, batch=48, steps=20, channels=(10, 20), kernel=5),
    "conv-large": Network((96, 96, 3), (32,), 6, batch=8, steps=12, channels=(32, 32, 64)),
}
"""Each takes one thing to an extreme, or varies it."""


def square(size):
    """A network whose inputs, two hidden layers and batch all have this size."""
    return Network((size,), (size, size), 10, size, steps=max(16, 8192 // size), dropout=0.1)


def random_network(seed):
    """A dense network that nobody has tuned for. Its sizes are log-uniform."""
    random = np.random.default_rng(seed)
    ranges = [(8, 1000), (2, 50), (16, 512)] + [(16, 400)] * random.integers(1, 5)
    inputs, classes, batch, *widths = (round(a * (b / a) ** random.random()) for a, b in ranges)
    multiplications = batch * int(np.dot([inputs, *widths], [*widths, classes]))
    return Network(
        (inputs,),
        tuple(widths),
        classes,
        batch,
        steps=int(np.clip(2e9 / multiplications, 10, 1000)),
        dropout=float(random.choice([0, 0.2])),
        batch_norm=bool(random.random() < 0.6),
        activation=str(random.choice(["ReLU", "Tanh"], p=[0.75, 0.25])),
        dtype=str(random.choice(["float32", "float64"], p=[0.75, 0.25])),
    )
