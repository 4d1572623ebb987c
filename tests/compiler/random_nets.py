"""Random models and data, and a check that compiling changes nothing but the rounding."""

import numpy as np

import arraynet as an
from arraynet.arrays import HOST, to_numpy

WIDTHS = (1, 2, 3, 5, 8, 15, 16, 17, 31, 33, 64, 65, 100)
LARGE_WIDTHS = (48, 97, 128, 200, 257, 520)
BATCH_SIZES = (1, 2, 3, 7, 13, 16, 33, 50)
LARGE_BATCH_SIZES = (49, 64, 100, 131)
KINDS = ("rows", "images", "indices")

# A large `eps` keeps adaptive rules from magnifying the rounding in a gradient that should be 0.
OPTIMIZERS = (
    an.SGD(0.01),
    an.Momentum(0.01),
    an.Momentum(0.01, average=True),
    an.Momentum(0.005, nesterov=True),
    an.AdaGrad(0.001, eps=0.01),
    an.RMSProp(0.001, eps=0.01),
    an.Adam(0.001, eps=0.01),
    an.Adam(an.CosineDecay(0.001, length=9, unit="step", warmup=2), eps=0.01, weight_decay=0.1),
)


class RandomNet:
    """`large` makes it big enough for several tiles, and for threads to share the work."""

    def __init__(self, seed, kind, large=False):
        self.rng, self.seed, self.large = np.random.default_rng(seed), seed, large
        self.batch_size = self.choice(LARGE_BATCH_SIZES if large else BATCH_SIZES)
        self.rows = 2 * self.batch_size + self.choice((0, 0, 1, 5))
        self.x, layers = getattr(self, f"_{kind}")()
        for _ in range(self.choice((0, 1, 1, 2)) if kind == "rows" else self.choice((0, 1))):
            width = self.width()
            layers += [an.Dense(width, bias=self.chance(0.8)), *self._block(width, an.Dense(width))]
        outputs, loss, self.y = self._objective()
        self.net = an.Sequential(*layers, an.Dense(outputs))
        self.settings = {
            "loss": loss,
            "optimizer": self.choice(OPTIMIZERS),
            "l2": self.choice((0.0, 0.01)),
            "clip_norm": self.choice((None, None, 0.5)),
        }
        self.weights = self.rng.uniform(0.5, 2, self.rows) if self.chance(0.3) else None

    def __repr__(self):
        return f"{self.net}, {self.settings}, x {self.x.shape}, batch size {self.batch_size}"

    def choice(self, options):
        return options[self.rng.integers(len(options))]

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def width(self):
        return self.choice(LARGE_WIDTHS if self.large else WIDTHS)

    def _block(self, width, inner):
        """Layers that keep the shape. `inner` is one with weights that does."""
        # Normalising two or three values magnifies rounding without bound.
        norms = [an.BatchNorm()] * 2 * (self.batch_size > 3) + [an.LayerNorm()] * (width > 3)
        activations = (an.ReLU(), an.ReLU(), an.LeakyReLU(0.1), an.Tanh(), an.Sigmoid())
        activations += (an.GELU(), an.SiLU(), an.Softmax())
        layers = [self.choice([None, *norms]), self.choice(activations)]
        layers += [an.Dropout(0.3)] * self.chance(0.3)
        layers += [an.Residual(inner, self.choice(activations))] * self.chance(0.2)
        return [layer for layer in layers if layer is not None]

    def _rows(self):
        x = self.rng.normal(size=(self.rows, self.width()))
        return (3 * x + 5, [an.Standardize()]) if self.chance(0.2) else (x, [])

    def _images(self):
        sides = (7, 8, 12, 15) if self.large else (1, 2, 4, 5, 7, 9)
        channels = (3, 16, 24, 32, 40) if self.large else (1, 2, 3, 5, 16, 17)
        shape = self.choice(sides), self.choice(sides), self.choice((1, *channels))
        x, layers = self.rng.normal(size=(self.rows, *shape)), []

        def add(*more):
            layers.extend(more)
            ctx = an.Context.start(HOST, "float64")
            return an.Sequential(*layers).init(x.shape[1:], ctx)[2]

        def window(sizes, fits=True):
            return tuple(min(self.choice(sizes), side if fits else 5) for side in shape[:2])

        for _ in range(self.choice((1, 2))):
            width, padding = self.choice(channels), self.choice(("same", "valid"))
            kernel = window((1, 2, 3, 3, 3, 5), fits=padding == "valid")
            stride = self.choice((1, 1, 1, 2, (1, 2), (3, 1)))
            convolution = an.Conv2D(width, kernel, stride, padding, bias=self.chance(0.7))
            shape = add(convolution, *self._block(width, an.Conv2D(width, 3, padding="same")))
            if self.chance(0.6):
                pool = self.choice((an.MaxPool2D, an.MaxPool2D, an.AvgPool2D))
                shape = add(pool(window((2, 2, 3)), self.choice((None, None, 1, 2))))
        return x, [*layers, self.choice((an.Flatten(), an.Flatten(), an.GlobalAvgPool2D()))]

    def _indices(self):
        count, width = self.choice((2, 7, 50, 300)), min(self.width(), 100)
        x = self.rng.integers(count, size=(self.rows, self.choice((1, 3, 6))))
        # Equal rows have no spread for BatchNorm to divide by.
        block = [p for p in self._block(width, an.Dense(width)) if p != an.BatchNorm()]
        return x, [an.Embedding(count, width), *block, an.Flatten()]

    def _objective(self):
        """The number of outputs, a loss, and targets for it."""
        rng, rows, smoothing = self.rng, self.rows, self.choice((0.0, 0.1))
        classes, outputs = self.choice((2, 3, 10, 17, 40)), self.choice((1, 1, 2, 17))
        labels, softmax = rng.integers(classes, size=rows), an.SoftmaxCrossEntropy(smoothing)
        return self.choice(
            (
                (classes, softmax, labels),
                (classes, softmax, rng.dirichlet(np.ones(classes), rows)),
                (classes, an.BatchObjective(softmax), labels),
                (outputs, an.BinaryCrossEntropy(smoothing), rng.integers(2, size=(rows, outputs))),
                (outputs, an.MeanSquaredError(), rng.normal(size=(rows, outputs))),
                (outputs, an.PoissonDeviance(), rng.poisson(1, (rows, outputs))),
            )
        )

    def run(self, dtype, compile, put=np.asarray):
        """Everything that a short run gives, as NumPy arrays."""
        model = an.Model(self.net, **self.settings, seed=self.seed, dtype=dtype, compile=compile)
        x, y = put(self.x), put(self.y)
        weights = None if self.weights is None else put(self.weights)
        start = model.build(x).params
        history = model.fit(x, y, epochs=1, batch_size=self.batch_size, sample_weight=weights)
        # The moves are compared, since an error in one would be lost beside the parameter.
        moves = {name: param - start[name] for name, param in model.params.items()}
        results = {"loss": history["loss"], "outputs": model(x), **moves, **model.state}
        return {name: to_numpy(value).astype(np.float64) for name, value in results.items()}

    def check(self, dtype, put=np.asarray):
        """In float32, both runs are held against the one in float64.

        The compiled one may be off by a few times as much as the other, since some nets magnify
        rounding.
        """
        truth, found = self.run("float64", False), self.run(dtype, True, put)
        plain = self.run(dtype, False) if dtype == "float32" else truth
        relative, absolute = (1e-4, 1e-6) if dtype == "float32" else (1e-9, 1e-12)
        assert found.keys() == truth.keys()
        for name, expected in truth.items():
            assert found[name].shape == expected.shape
            allowed = relative * np.abs(expected).max() + absolute
            allowed += 10 * np.abs(plain[name] - expected).max()
            error = np.abs(found[name] - expected).max()
            assert error <= allowed, f"{name} is off by {error:.3g}, over {allowed:.3g}, in {self}"
