"""Training the model that one set of values describes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from arraynet.training.callbacks import Callback
from arraynet.training.early_stopping import EarlyStopping
from arraynet.training.fitting import DivergenceError
from arraynet.training.history import History
from arraynet.training.model import Model
from arraynet.training.monitoring import Monitor

Judge = Callable[[int, float], bool]
"""Given the epochs done and the best score so far, it says whether to prune."""


class Progress(Callback):
    """Records a candidate's scores, and stops it when the judge says so."""

    def __init__(self, monitor: Monitor, epochs: int, judge: Judge | None) -> None:
        self._monitor, self._epochs, self._judge = monitor, epochs, judge
        self.scores: list[float] = []
        self.best: float | None = None
        self.best_epoch = 0
        self.status = "complete"

    def on_start(self, model: Model, history: History) -> None:
        self._monitor.require(history)

    def on_epoch(self, model: Model, history: History) -> bool:
        self.scores.append(score := self._monitor.read(model, history))
        done = len(self.scores)
        if self._monitor.beats(score, self.best):
            self.best, self.best_epoch = score, done
        # The judge hears of the last epoch too, though by then there is nothing left to save.
        if self._judge and self.best is not None and self._judge(done, self.best):
            self.status = "pruned" if done < self._epochs else self.status
        return self.status == "pruned"


@dataclass(frozen=True)
class Trainer:
    """All that the trials of a search have in common."""

    build: Callable[[dict[str, Any]], Model]
    data: tuple[Any, ...]
    monitor: Monitor
    options: Mapping[str, Any]
    """For `fit`."""

    def new_model(self, values: Mapping[str, Any], seed: int | None = None) -> Model:
        model = self.build(dict(values))
        if not isinstance(model, Model):
            raise TypeError(f"build must return a Model, not {model!r}")
        # A model that `build` has built already has drawn its weights from its own seed.
        if seed is None or (snapshot := model.snapshot()).built:
            return model
        return Model.from_snapshot(snapshot._replace(seed=seed))

    def train(
        self, model: Model, values: Mapping[str, Any], epochs: int, judge: Judge | None = None
    ) -> Progress:
        """Train `model`, and leave it with the weights of its best epoch."""
        progress = Progress(self.monitor, epochs, judge)
        keep_best = EarlyStopping(
            epochs, monitor=lambda _: progress.scores[-1], mode=self.monitor.mode
        )
        options = {**self.options, "epochs": epochs, "progress": False}
        options["callbacks"] = (*self.options.get("callbacks", ()), progress, keep_best)
        if "batch_size" in values:
            options["batch_size"] = values["batch_size"]
        try:
            model.fit(*self.data, **options)
        except DivergenceError:
            progress.status = "diverged"
        if progress.best is None:
            progress.status = "diverged"
        return progress
