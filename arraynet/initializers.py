"""How weights start. The last axis of a weight is its outputs, and the others are its fan-in."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import prod, sqrt

from arraynet.arrays import Array, Shape
from arraynet.random import Stream
from arraynet.settings import settle_real


class Initializer(ABC):
    @abstractmethod
    def __call__(self, shape: Shape, random: Stream) -> Array:
        """Draw a weight of this shape."""


@dataclass(frozen=True)
class He(Initializer):
    """Gaussian with deviation `sqrt(2 / fan_in)`, for the ReLU family."""

    def __call__(self, shape: Shape, random: Stream) -> Array:
        return random.normal(shape) * sqrt(2 / prod(shape[:-1]))


@dataclass(frozen=True)
class Xavier(Initializer):
    """Gaussian with deviation `sqrt(1 / fan_in)`, for sigmoid, tanh and linear outputs."""

    def __call__(self, shape: Shape, random: Stream) -> Array:
        return random.normal(shape) * sqrt(1 / prod(shape[:-1]))


@dataclass(frozen=True)
class Glorot(Initializer):
    """Gaussian with deviation `sqrt(2 / (fan_in + fan_out))`."""

    def __call__(self, shape: Shape, random: Stream) -> Array:
        return random.normal(shape) * sqrt(2 / _both_fans(shape))


@dataclass(frozen=True)
class GlorotUniform(Initializer):
    """Uniform between `-limit` and `limit = sqrt(scale / (fan_in + fan_out))`.

    The default scale gives the variance of `Glorot`.
    """

    scale: float = 6.0

    def __post_init__(self) -> None:
        settle_real(self, "scale")

    def limit(self, shape: Shape) -> float:
        return sqrt(self.scale / _both_fans(shape))

    def __call__(self, shape: Shape, random: Stream) -> Array:
        return (2 * random.uniform(shape) - 1) * self.limit(shape)


@dataclass(frozen=True)
class Normal(Initializer):
    """Gaussian with a fixed deviation, whatever the layer's size."""

    deviation: float = 0.01

    def __post_init__(self) -> None:
        settle_real(self, "deviation")

    def __call__(self, shape: Shape, random: Stream) -> Array:
        return random.normal(shape) * self.deviation


def _both_fans(shape: Shape) -> int:
    return prod(shape[:-1]) + prod(shape[:-2]) * shape[-1]


_BY_NAME: dict[str, Initializer] = {
    "he": He(),
    "xavier": Xavier(),
    "glorot": Glorot(),
    "glorot_uniform": GlorotUniform(),
}


def as_initializer(init: Initializer | str) -> Initializer:
    if isinstance(init, Initializer):
        return init
    if isinstance(init, str) and init.lower() in _BY_NAME:
        return _BY_NAME[init.lower()]
    raise ValueError(f"init must be one of {list(_BY_NAME)} or an Initializer, not {init!r}")
