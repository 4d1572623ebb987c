"""The score that a callback watches, and which way is better."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, TypeAlias

from arraynet.training.history import History

if TYPE_CHECKING:
    from arraynet.training.model import Model

Metric: TypeAlias = "str | Callable[[Model], float]"
"""A key of the history, or a function that scores the model."""
Mode: TypeAlias = Literal["min", "max"]

_MODES: dict[str, Mode] = {"loss": "min", "error": "min", "accuracy": "max"}


class Monitor:
    def __init__(self, metric: Metric, mode: Mode | None) -> None:
        if not (isinstance(metric, str) or callable(metric)):
            raise ValueError(
                f'monitor must be a name such as "val_loss" or a function, not {metric!r}'
            )
        if mode not in (None, "min", "max"):
            raise ValueError(f'mode must be "min" or "max", not {mode!r}')
        self._metric = metric
        self.name = metric if isinstance(metric, str) else getattr(metric, "__name__", "score")
        if not (found := mode or _MODES.get(self.name.rpartition("_")[2])):
            raise ValueError(
                f'the name {self.name!r} does not tell which way is better. Give mode="min" or '
                'mode="max". The built-in scores are loss, accuracy, val_loss and val_accuracy.'
            )
        self.mode: Mode = found

    def require(self, history: History) -> None:
        """Refuse a run that will never record the score."""
        if not isinstance(self._metric, str) or self._metric in history:
            return
        if self.name.removeprefix("val_") in history:
            remedy = "Pass validation=(x, y) to fit."
        else:
            remedy = "A callback that adds a score must come earlier, and add its key in on_start."
        raise ValueError(
            f"{self.name!r} cannot be monitored: this run records {list(history)}. {remedy}"
        )

    def read(self, model: "Model", history: History) -> float:
        if not isinstance(self._metric, str):
            return float(self._metric(model))
        if len(scores := history[self._metric]) != len(history["loss"]):
            raise ValueError(f"{self.name!r} cannot be monitored: it has no value for this epoch")
        return float(scores[-1])

    def beats(self, score: float, other: float | None, margin: float = 0.0) -> bool:
        """NaN beats nothing, and any other score beats None."""
        if other is None:
            return not math.isnan(score)
        return score < other - margin if self.mode == "min" else score > other + margin
