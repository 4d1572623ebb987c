"""Learning rates that change with the epoch or the step."""

import math
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from arraynet.settings import settle_real, settle_whole


@dataclass(frozen=True)
class Schedule(ABC):
    """Called with a count `t` of epochs or steps, from 0, it gives the learning rate.

    A warm-up over `w` multiplies the rate by `min(1, (t + 1) / w)`.
    """

    lr: float
    _: KW_ONLY
    unit: Literal["epoch", "step"] = "epoch"
    warmup: int = 0

    def __post_init__(self) -> None:
        settle_real(self, "lr")
        settle_whole(self, "warmup", least=0)
        if self.unit not in ("epoch", "step"):
            raise ValueError(f'a schedule\'s unit must be "epoch" or "step", not {self.unit!r}')

    def __call__(self, t: int) -> float:
        rate = self.lr * self.factor(t)
        return rate * (t + 1) / self.warmup if t < self.warmup else rate

    @abstractmethod
    def factor(self, t: int) -> float:
        """What multiplies `lr` at count `t`."""


@dataclass(frozen=True)
class Constant(Schedule):
    """`lr` throughout, for a warm-up with no decay."""

    def factor(self, t: int) -> float:
        return 1.0


@dataclass(frozen=True)
class InverseTimeDecay(Schedule):
    """`lr / (1 + rate t)`."""

    rate: float

    def __post_init__(self) -> None:
        super().__post_init__()
        settle_real(self, "rate")

    def factor(self, t: int) -> float:
        return 1 / (1 + self.rate * t)


@dataclass(frozen=True)
class ExponentialDecay(Schedule):
    """`lr rate ** t`."""

    rate: float

    def __post_init__(self) -> None:
        super().__post_init__()
        settle_real(self, "rate", positive=True)
        if self.rate > 1:
            raise ValueError(f"{type(self).__name__}'s rate must be at most 1, not {self.rate}")

    def factor(self, t: int) -> float:
        return self.rate**t


@dataclass(frozen=True)
class StepDecay(ExponentialDecay):
    """`lr rate ** floor(t / every)`.

    >>> [StepDecay(1.0, rate=0.5, every=2)(t) for t in range(5)]
    [1.0, 1.0, 0.5, 0.5, 0.25]
    """

    every: int

    def __post_init__(self) -> None:
        super().__post_init__()
        settle_whole(self, "every")

    def factor(self, t: int) -> float:
        return super().factor(t // self.every)


@dataclass(frozen=True)
class CosineDecay(Schedule):
    """`lr (1 + cos(pi min(t / length, 1))) / 2`."""

    length: int

    def __post_init__(self) -> None:
        super().__post_init__()
        settle_whole(self, "length")

    def factor(self, t: int) -> float:
        return (1 + math.cos(math.pi * min(t / self.length, 1))) / 2
