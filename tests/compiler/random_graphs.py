"""Random functions over the operations that the compiler traces, and a way to run one."""

import math

import numpy as np

from arraynet import primitives
from arraynet.compiler.interface import STATE, Feed, Steps
from arraynet.compiler.tracing import TRACED, array_input, graph_of

SIZES = (1, 1, 2, 3, 4, 5, 7, 8, 16, 17, 24, 33, 50)
LARGE_SIZES = (1, 3, 9, 31, 64, 97, 130, 257, 400)
"""Enough for several tiles, and for threads to share the work."""
MOST_ELEMENTS = 20_000


class RandomFunction:
    """Built by trying operations on NumPy arrays, which gives the expected results as well.

    Steps such as comparisons and `floor` are applied only to values that involve no rounding.
    """

    def __init__(self, seed, dtype="float64", operations=14, large=False):
        self.rng, self.dtype = np.random.default_rng(seed), dtype
        self.sizes = LARGE_SIZES if large else SIZES
        self._most_elements = MOST_ELEMENTS * (10 if large else 1)
        self.inputs, self.values, self.exact, self._steps = {}, [], [], []
        self._input(self._shape())
        for _ in range(operations):
            recent = len(self.values) - min(int(self.rng.geometric(0.5)), len(self.values))
            self.choice(_MAKERS)(self, recent, self.values[recent])
        used = {i for _, arguments in self._steps for i in arguments}
        self.outputs = [i for i in range(len(self.values)) if i not in used or self.chance(0.1)]

    def __call__(self, xp, inputs):
        values = []
        for operation, arguments in self._steps:
            is_input = isinstance(operation, str)
            values.append(
                inputs[operation] if is_input else operation(xp, *(values[i] for i in arguments))
            )
        return {f"out{i}": values[i] for i in self.outputs}

    def expected(self):
        return {f"out{i}": self.values[i] for i in self.outputs}

    def choice(self, options):
        return options[self.rng.integers(len(options))]

    def chance(self, probability):
        return self.rng.random() < probability

    def axis(self, x):
        return int(self.rng.integers(x.ndim))

    def add(self, operation, *arguments, exact=False):
        value = np.asarray(operation(np, *(self.values[i] for i in arguments)))
        if 0 < value.size <= self._most_elements and np.abs(value).max() < 100:
            self._record(
                operation, arguments, value, exact and all(self.exact[i] for i in arguments)
            )

    def _record(self, operation, arguments, value, exact):
        self._steps.append((operation, arguments))
        self.values.append(value)
        self.exact.append(exact)
        return len(self.values) - 1

    def _shape(self):
        shape = tuple(self.choice(self.sizes) for _ in range(self.choice((1, 2, 2, 2, 3, 3, 4))))
        return shape if math.prod(shape) <= self._most_elements else self._shape()

    def _input(self, shape, values=None):
        name = (STATE if self.chance(0.3) else "") + f"in{len(self.inputs)}"
        if values is None:
            values = np.asarray(self.rng.normal(size=shape), self.dtype)
        self.inputs[name] = values
        return self._record(name, (), values, True)

    def partner(self, shape, exact=False):
        """An earlier value of this shape if there is one, or else a new input."""
        found = [i for i, x in enumerate(self.values) if x.shape == shape and x.dtype == self.dtype]
        found = [i for i in found if self.exact[i] or not exact]
        return self.choice(found) if found and self.chance(0.8) else self._input(shape)

    def broadcasting(self, x, exact=False):
        shape = tuple(size if self.chance(0.7) else 1 for size in x.shape)
        return self.partner(shape[self.choice((0, 0, 0, 1, 4)) :], exact)

    def indices(self, count, limit):
        return self._input(
            None, self.rng.integers(limit, size=count, dtype=self.choice(("i4", "i8")))
        )


def _unary(f, i, x):
    functions = (
        lambda xp, a: xp.exp(xp.tanh(a)),
        lambda xp, a: xp.log(a * a + 0.5),
        lambda xp, a: xp.log1p(xp.abs(a)),
        lambda xp, a: xp.expm1(-xp.abs(a)),
        lambda xp, a: xp.sqrt(xp.square(a) + 1),
        lambda xp, a: xp.sin(a) - xp.cos(a) / 3,
        lambda xp, a: (xp.abs(a) + 1) ** -0.3,
        lambda xp, a: xp.clip(a, -0.5, 0.7),
        lambda xp, a: primitives.erf(a, xp),
        lambda xp, a: xp.astype(xp.astype(a, xp.float64) * 3, a.dtype),
    )
    f.add(f.choice(functions), i)


def _binary(f, i, x):
    functions = (
        lambda xp, a, b: a + b,
        lambda xp, a, b: b - a * 0.5,
        lambda xp, a, b: a * b - a,
        lambda xp, a, b: a / (b * b + 1),
        lambda xp, a, b: xp.maximum(a, b),
        lambda xp, a, b: xp.minimum(b, a),
    )
    f.add(f.choice(functions), i, f.broadcasting(x))


def _stepped(f, i, x):
    def whole(xp, a, dtype):
        return xp.astype(xp.floor(a * 8), getattr(xp, dtype))

    functions = (
        lambda xp, a, b: xp.where((a > b) | ~(a <= 1), a, b),
        lambda xp, a, b: (a >= b) ^ (a != xp.max(a)),
        lambda xp, a, b: xp.round(a * 4) + xp.ceil(b) - xp.trunc(a) * xp.sign(b),
        lambda xp, a, b: whole(xp, a, "int32") // (whole(xp, b, "int32") | 1),
        lambda xp, a, b: (whole(xp, a, "int64") % 5 << 2) - (whole(xp, b, "int32") >> 1 & 7),
        lambda xp, a, b: xp.any(a > b, axis=-1) & xp.all(a > -2),
        lambda xp, a, b: xp.argmax(xp.maximum(a, b), axis=0) + xp.argmin(a) % 7,
        lambda xp, a, b: xp.sum(a > b, axis=-1),
    )
    if f.exact[i] and x.ndim:
        function, j = f.choice(functions), f.broadcasting(x, exact=True)
        f.add(lambda xp, a, b: xp.astype(function(xp, a, b), a.dtype), i, j, exact=True)


def _reduction(f, i, x):
    axes = tuple(axis for axis in range(x.ndim) if f.chance(0.5)) or None
    name, keep = f.choice(("sum", "mean", "max", "min", "var")), f.chance(0.5)
    f.add(
        lambda xp, a: getattr(xp, name)(a, axis=axes, keepdims=keep),
        i,
        exact=name in ("max", "min"),
    )


def _reshape(f, i, x):
    shape, rest = [], x.size
    for _ in range(f.choice((0, 1, 1, 2, 3))):
        shape.append(f.choice([n for n in range(1, min(rest, 64) + 1) if rest % n == 0]))
        rest //= shape[-1]
    shape.insert(f.rng.integers(len(shape) + 1), rest)
    f.add(lambda xp, a: xp.reshape(a, tuple(shape)), i, exact=True)


def _permute(f, i, x):
    order = tuple(map(int, f.rng.permutation(x.ndim)))
    f.add(lambda xp, a: xp.permute_dims(a, order), i, exact=True)


def _index(f, i, x):
    parts = (slice(None), slice(None), slice(1, None), slice(None, None, -1), slice(0, -1, 2), -1)
    key = (*(f.choice(parts) for _ in x.shape), *[None] * f.chance(0.2), ...)
    f.add(lambda xp, a: a[key], i, exact=True)


def _broadcast(f, i, x):
    shape = (f.choice(SIZES[:6]), *(size if size > 1 else f.choice(f.sizes) for size in x.shape))
    f.add(lambda xp, a: xp.broadcast_to(a, shape), i, exact=True)


def _join(f, i, x):
    if x.ndim:
        axis, j, how = f.axis(x), f.partner(x.shape), f.choice(("concat", "stack"))
        f.add(lambda xp, a, b: getattr(xp, how)([a, b, a], axis=axis), i, j, exact=True)


def _pad(f, i, x):
    widths = [(f.choice((0, 0, 1, 2)), f.choice((0, 1))) for _ in x.shape]
    f.add(lambda xp, a: primitives.pad(a, widths, 1.5, xp), i, exact=True)


def _windows(f, i, x):
    if x.ndim == 4:
        size = tuple(min(f.choice((1, 2, 3)), side) for side in x.shape[1:3])
        stride = f.choice((1, 2)), f.choice((1, 2, 3))
        f.add(lambda xp, a: primitives.windows(a, size, stride, xp), i, exact=True)


def _take(f, i, x):
    if x.ndim:
        axis = f.axis(x)
        j = f.indices(f.choice(f.sizes), x.shape[axis])
        known = f.values[j] if f.chance(0.5) else None
        f.add(
            lambda xp, a, b: xp.take(a, b if known is None else known, axis=axis), i, j, exact=True
        )


def _scatter(f, i, x):
    if x.ndim == 2:
        count = f.choice(f.sizes)
        j = f.indices(x.shape[0], count)
        f.add(lambda xp, a, b: primitives.scatter_add(a, b, count, xp), i, j)


def _positions(f, i, x):
    def numbered(xp, a):
        counts = xp.reshape(xp.arange(x.size, dtype=xp.int32), x.shape[::-1]).T
        return a + xp.astype(counts % 11, a.dtype)

    f.add(numbered, i)


def _product(f, i, x):
    if x.ndim:
        stack = x.shape[:-2] if f.chance(0.4) else ()
        depth, width, turned = x.shape[-1], f.choice(f.sizes), f.chance(0.5)
        j = f.partner((*stack, width, depth) if turned else (*stack, depth, width))
        f.add(lambda xp, a, b: a @ (b.mT if turned else b) / depth, i, j)


def _on_reals(maker):
    return lambda f, i, x: x.dtype == f.dtype and maker(f, i, x)


_MAKERS = [
    _on_reals(maker)
    for maker in (
        *(_unary, _binary, _binary, _binary, _stepped, _reduction, _reduction, _product, _product),
        *(_reshape, _reshape, _permute, _index, _broadcast, _join, _pad, _windows, _windows),
        *(_take, _scatter, _positions),
    )
]


def compiled(function, inputs, machine_type, put=np.asarray):
    """The results of `function(xp, inputs)` on a back end, and then its state."""
    symbols = {name: array_input(name, x.shape, x.dtype) for name, x in inputs.items()}
    outputs = function(TRACED.xp, symbols)
    arrays = {name: put(x) for name, x in inputs.items()}
    machine = machine_type(
        {name.removeprefix(STATE): x for name, x in arrays.items() if name.startswith(STATE)}
    )
    feeds = {
        name: Feed(x, inputs[name].dtype.name, "whole")
        for name, x in arrays.items()
        if not name.startswith(STATE)
    }
    results = machine.load(graph_of(outputs), feeds).run(feeds, Steps(1))
    return {name: x.reshape(outputs[name].shape) for name, x in results.items()}, machine.read()
