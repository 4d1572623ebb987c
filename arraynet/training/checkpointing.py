"""Saving the model as it trains."""

import math
import os
import re
from pathlib import Path

from arraynet.formats import checkpoint
from arraynet.formats.atomic import FilePath, writable_target
from arraynet.settings import real_number, whole_number
from arraynet.training.callbacks import Callback
from arraynet.training.history import History
from arraynet.training.model import Model
from arraynet.training.monitoring import Metric, Mode, Monitor
from arraynet.training.snapshot import Snapshot

_EPOCH_FIELD = re.compile(r"\{epoch(?::([^}]*))?\}")


class Checkpoint(Callback):
    """Save the model after each epoch, atomically. The file always holds a whole epoch.

    Under `fit(comm=...)`, only rank 0 writes.

    Args:
        path: With `{epoch}` or `{epoch:03}` in it, each epoch has a file of its own.
        every: Write only after every so many epochs, and when the run ends.
        monitor: Save only the epochs that set a record in this score, as in `EarlyStopping`.
            The record stands across calls to `fit`.
        to_beat: The record to start from, such as that of the file that a run resumes from.
    """

    best_score: float | None

    def __init__(
        self,
        path: FilePath,
        *,
        every: int = 1,
        monitor: "Metric | None" = None,
        mode: Mode | None = None,
        to_beat: float | None = None,
    ) -> None:
        if monitor is None and (mode is not None or to_beat is not None):
            raise ValueError('mode and to_beat need a score, such as monitor="val_loss"')
        self._template, self._every = os.fspath(path), whole_number("every", every)
        self._monitor = None if monitor is None else Monitor(monitor, mode)
        self.best_score = None if to_beat is None else real_number("to_beat", to_beat, -math.inf)
        self._unsaved: Snapshot | None = None
        self._last_epoch, self._writes = 0, True

    def on_start(self, model: Model, history: History) -> None:
        # Whatever would stop the first save is better found before an epoch is spent.
        if self._monitor:
            self._monitor.require(history)
        self._last_epoch, self._writes = model.epochs, history.rank == 0
        if self._writes:
            checkpoint.contents(model.snapshot())
            writable_target(self._prepared_path(model.epochs + 1))

    def on_epoch(self, model: Model, history: History) -> None:
        self._last_epoch = model.epochs
        if self._monitor is None:
            self._unsaved = model.snapshot()
        elif self._monitor.beats(score := self._monitor.read(model, history), self.best_score):
            self._unsaved, self.best_score = model.snapshot(), score
        if model.epochs % self._every == 0:
            self._write()

    def on_end(self, model: Model, history: History) -> None:
        if self._monitor is None and model.epochs < self._last_epoch:
            # Divergence has undone the last epoch, so the file must not keep it either.
            self._unsaved = model.snapshot()
        self._write()

    def _write(self) -> None:
        if self._unsaved and self._writes:
            checkpoint.save(self._unsaved, self._prepared_path(self._unsaved.epochs))
        self._unsaved = None

    def _prepared_path(self, epoch: int) -> Path:
        path = Path(_EPOCH_FIELD.sub(lambda field: format(epoch, field[1] or ""), self._template))
        path.parent.mkdir(parents=True, exist_ok=True)
        return path
