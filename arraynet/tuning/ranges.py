"""The values that a search may try."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

from arraynet.settings import settle_real, settle_whole

if TYPE_CHECKING:
    from optuna import Trial


class Range(ABC):
    """Optuna draws a plain number, and the range turns it into a value."""

    @abstractmethod
    def draw(self, trial: "Trial", name: str) -> Any:
        """Ask Optuna for a number."""

    def value(self, drawn: Any) -> Any:
        return drawn


@dataclass(frozen=True)
class _Interval(Range):
    low: float
    high: float

    def __post_init__(self) -> None:
        for end in ("low", "high"):
            self._settle(end)
        if self.low > self.high:
            raise ValueError(f"{self} must give its lower end first")

    @abstractmethod
    def _settle(self, end: str) -> None:
        """Check one end."""


@dataclass(frozen=True)
class Linear(_Interval):
    """Evenly from `low` to `high`. With `whole`, the whole numbers, both ends included."""

    _: KW_ONLY
    whole: bool = False

    def _settle(self, end: str) -> None:
        if self.whole:
            settle_whole(self, end, least=-(2**53))
        else:
            settle_real(self, end, least=-math.inf)

    def draw(self, trial: "Trial", name: str) -> float:
        if self.whole:
            return trial.suggest_int(name, int(self.low), int(self.high))
        return trial.suggest_float(name, self.low, self.high)


@dataclass(frozen=True)
class Log(_Interval):
    """Evenly in the logarithm, for a learning rate or a penalty."""

    def _settle(self, end: str) -> None:
        settle_real(self, end, positive=True)

    def draw(self, trial: "Trial", name: str) -> float:
        return trial.suggest_float(name, self.low, self.high, log=True)


@dataclass(frozen=True)
class NearOne(_Interval):
    """Evenly in the logarithm of `1 - value`: from 0.9 to 0.999, half the draws pass 0.99."""

    def _settle(self, end: str) -> None:
        settle_real(self, end, below=1)

    def draw(self, trial: "Trial", name: str) -> float:
        return trial.suggest_float(name, 1 - self.high, 1 - self.low, log=True)

    def value(self, drawn: float) -> float:
        return min(max(1 - drawn, self.low), self.high)


@dataclass(frozen=True)
class PowersOfTwo(_Interval):
    """Each power of two from `low` to `high` equally often, for a width or a batch size."""

    def _settle(self, end: str) -> None:
        settle_whole(self, end)
        if (number := getattr(self, end)).bit_count() != 1:
            raise ValueError(f"PowersOfTwo's {end} must be a power of two, not {number}")

    def draw(self, trial: "Trial", name: str) -> int:
        return trial.suggest_int(name, int(math.log2(self.low)), int(math.log2(self.high)))

    def value(self, drawn: int) -> int:
        return 1 << drawn


@dataclass(frozen=True, init=False, repr=False)
class Choice(Range):
    """One of any objects: `Choice(ReLU(), Tanh())`, or `Choice([ReLU(), Tanh()])`."""

    options: tuple[Any, ...]

    def __init__(self, *options: Any) -> None:
        if len(options) == 1 and isinstance(options[0], set | frozenset):
            raise ValueError("a set has no fixed order, which a seed needs. Give Choice a list.")
        if (
            len(options) == 1
            and isinstance(options[0], Iterable)
            and not isinstance(options[0], str)
        ):
            options = tuple(options[0])
        if not options:
            raise ValueError("Choice needs at least one option")
        object.__setattr__(self, "options", options)

    def __repr__(self) -> str:
        return f"Choice({', '.join(map(label, self.options))})"

    def draw(self, trial: "Trial", name: str) -> int:
        # Positions, because a storage holds only plain values.
        return trial.suggest_categorical(name, range(len(self.options)))

    def value(self, drawn: int) -> Any:
        return self.options[drawn]


def label(value: Any) -> str:
    """A name for any value that is the same in every process."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", getattr(value, "__name__", None) or repr(value))


def values_of(space: Mapping[str, Any], drawn: Mapping[str, Any]) -> dict[str, Any]:
    """What `build` gets for these draws. Entries that are not ranges pass as they are."""
    return {k: v.value(drawn[k]) if isinstance(v, Range) else v for k, v in space.items()}


# The level at which each setting joins the search, its range, and its value until then.
_READY: dict[str, tuple[int, Range, float]] = {
    "lr": (1, Log(1e-4, 1e-2), 1e-3),
    "momentum": (2, NearOne(0.8, 0.99), 0.9),
    "width": (2, PowersOfTwo(64, 512), 128),
    "batch_size": (2, PowersOfTwo(32, 256), 128),
    "depth": (3, Linear(1, 4, whole=True), 2),
    "lr_decay": (3, NearOne(0.7, 0.99), 1.0),
    "l2": (3, Log(1e-7, 1e-3), 0.0),
    "beta2": (4, NearOne(0.99, 0.9999), 0.999),
    "eps": (4, Log(1e-9, 1e-6), 1e-8),
}


def ready_space(level: int = 2) -> dict[str, Any]:
    """A space for a dense net under Adam, which searches the settings that matter most.

    Level 1 searches "lr"; 2 adds "momentum", "width" and "batch_size"; 3 adds "depth", "lr_decay"
    and "l2"; 4 adds "beta2" and "eps". The rest are fixed at their defaults, so that one `build`
    serves every level. Level 0 is the defaults alone.

    >>> ready_space(1)["lr"], ready_space(1)["width"]
    (Log(low=0.0001, high=0.01), 128)
    """
    if level not in range(5):
        raise ValueError(f"level must be 0, 1, 2, 3 or 4, not {level!r}")
    return {
        name: span if first <= level else fixed for name, (first, span, fixed) in _READY.items()
    }
