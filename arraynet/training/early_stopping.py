"""Stopping when a score no longer improves, and going back to the best epoch."""

from collections.abc import Mapping

from arraynet.arrays import Array
from arraynet.settings import real_number, whole_number
from arraynet.training.callbacks import Callback
from arraynet.training.history import History
from arraynet.training.model import Model
from arraynet.training.monitoring import Metric, Mode, Monitor


class EarlyStopping(Callback):
    """Stop after `patience` epochs in a row without improvement. Each `fit` starts afresh.

    Args:
        monitor: A key of the history, or a function that takes the model and gives a score.
        mode: "min" or "max". By default, a loss or an error should fall and an accuracy rise.
        min_delta: The gain that an epoch must exceed to renew the patience.
        restore: Whether to put back the best epoch's parameters and state, however the run ends.
    """

    best_score: float | None
    best_epoch: int | None
    """The value of `model.epochs` at the best score of the last run."""
    stopped: bool
    """Whether patience ran out in the last run."""

    def __init__(
        self,
        patience: int = 10,
        *,
        monitor: Metric = "val_loss",
        mode: Mode | None = None,
        min_delta: float = 0.0,
        restore: bool = True,
    ) -> None:
        self._patience = whole_number("patience", patience, least=0)
        self._min_delta = real_number("min_delta", min_delta)
        self._monitor, self._restore = Monitor(monitor, mode), restore
        self._reset()

    def _reset(self) -> None:
        self.best_score, self.best_epoch, self.stopped = None, None, False
        self._best: tuple[Mapping[str, Array], Mapping[str, Array]] | None = None
        self._to_beat: float | None = None
        self._waited = 0

    def on_start(self, model: Model, history: History) -> None:
        self._monitor.require(history)
        self._reset()

    def on_epoch(self, model: Model, history: History) -> bool:
        score = self._monitor.read(model, history)
        # A gain too small to renew the patience still makes the best epoch.
        if self._monitor.beats(score, self.best_score):
            self._best = (model.params, model.state) if self._restore else None
            self.best_score, self.best_epoch = score, model.epochs
        if self._monitor.beats(score, self._to_beat, self._min_delta):
            self._to_beat, self._waited = score, 0
        else:
            self._waited += 1
            self.stopped = self._waited >= self._patience
        return self.stopped

    def on_end(self, model: Model, history: History) -> None:
        if self._best:
            model.params, model.state = self._best
            self._best = None
