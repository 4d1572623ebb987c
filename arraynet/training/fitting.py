"""The loop over epochs, and its watch for divergence."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np

from arraynet.arrays import Arrays, to_numpy
from arraynet.compiler.interface import Feed, NotFiniteError, Steps
from arraynet.schedules import Schedule
from arraynet.training.batches import ArrayData, StreamData
from arraynet.training.callbacks import Callback
from arraynet.training.history import History
from arraynet.training.ranks import ONE_PROCESS, Ranks
from arraynet.training.runner import Runner
from arraynet.training.schema import Examples
from arraynet.training.step import Step

if TYPE_CHECKING:
    from arraynet.training.model import Model

_DIVERGED_RATIO = 1000
_SECONDS_PER_RUN = 0.2
_MOST_STEPS_PER_RUN = 8192
_ROWS_PER_SCORING = 1 << 16


class DivergenceError(ValueError):
    """Training blew up. The model has been left in a sound earlier state."""


def learning_rates(runner: Runner, steps: int = 1, epoch: int | None = None) -> Feed:
    """The rates of the next steps. Schedules run in Python, so any function will do."""
    optimizer = runner.step.recipe.optimizer
    if isinstance(optimizer.lr, Schedule) and optimizer.lr.unit == "step":
        done = runner.updates
        rates = np.array([optimizer.rate(step) for step in range(done, done + steps)])
    else:
        rates = np.full(steps, optimizer.rate(0, epoch))
    return Feed(rates, "float64", "number")


def mean_scores(
    runner: Runner, examples: Examples | None, ranks: Ranks = ONE_PROCESS
) -> dict[str, float]:
    """Over the examples of all ranks. Some may have none."""
    own: dict[str, float] = {}
    feeds, count = examples or ({}, 0)
    for start in range(0, count, _ROWS_PER_SCORING):
        rows = min(_ROWS_PER_SCORING, count - start)
        for name, scores in runner.map_rows(Step.scores, feeds, rows, start).items():
            own[name] = own.get(name, 0.0) + float(to_numpy(scores).sum(dtype=np.float64))
    parts = [part for part in ranks.gather((count, own)) if part[0]]
    count = sum(rows for rows, _ in parts)
    return {name: sum(totals[name] for _, totals in parts) / count for name in parts[0][1]}


def check_options(
    y: Any, validation: Any, sample_weight: Any, callbacks: Sequence[Any], ranks: Ranks
) -> None:
    """Refuse the arguments of `fit` that are wrong whatever the data holds."""
    if odd := [callback for callback in callbacks if not isinstance(callback, Callback)]:
        raise TypeError(f"callbacks must be instances of Callback, not {odd[0]!r}")
    if validation is not None and not (
        isinstance(validation, tuple | list) and len(validation) == 2
    ):
        raise ValueError("validation must be a pair (x, y)")
    if y is None and sample_weight is not None:
        raise ValueError("sample_weight needs x and y as arrays, not a stream of batches")
    if y is None and ranks.size > 1:
        raise ValueError(
            "comm needs x and y as arrays, not a stream of batches. They may be memory-mapped."
        )


class Fit:
    """One call to `Model.fit`, on data that has been checked."""

    def __init__(
        self,
        model: "Model",
        runner: Runner,
        data: ArrayData | StreamData,
        weighting: dict[str, Feed],
        validation: Examples | None,
        ranks: Ranks,
    ) -> None:
        self._model, self._runner, self._ranks = model, runner, ranks
        self._data, self._weighting, self._validation = data, weighting, validation
        self._validates = any(ranks.gather(validation is not None))
        self._first_loss: float | None = None
        self._steps_per_run = 4

    def run(self, epochs: int, callbacks: Sequence[Callback], progress: bool | None) -> History:
        from tqdm import tqdm  # slow to import

        model, steps = self._model, self._data.steps_per_epoch
        names = ["loss", "accuracy"] if model.loss.has_accuracy else ["loss"]
        names += [f"val_{name}" for name in names if self._validates]
        history = History({name: [] for name in (*names, "lr")})
        history.rank = self._ranks.rank
        quiet = None if progress is None else not progress
        with ExitStack() as stack:
            for callback in callbacks:
                callback.on_start(model, history)
            for callback in reversed(callbacks):
                stack.callback(callback.on_end, model, history)
            bar = stack.enter_context(
                tqdm(total=steps and steps * epochs, unit="step", disable=history.rank > 0 or quiet)
            )
            sound = self._runner.bookmark(), model.epochs
            for _ in range(epochs):
                start = self._runner.bookmark(), model.epochs
                try:
                    with self._runner.step.place.active():
                        scores = self._epoch(bar)
                except NotFiniteError:
                    if isinstance(self._data, ArrayData):
                        self._runner.variables, model.epochs = start[0].read(), start[1]
                    raise
                except DivergenceError as cause:
                    epoch = model.epochs + 1
                    self._runner.variables, model.epochs = sound[0].read(), sound[1]
                    raise DivergenceError(
                        f"training diverged in epoch {epoch}: {cause}. The model is back at the "
                        f"start of epoch {model.epochs + 1}. Lower the learning rate, standardize "
                        "the data, or set clip_norm."
                    ) from None
                # An epoch vouches for its start only: its last step may be the one that blew up.
                sound = start
                model.epochs += 1
                history.record(scores)
                if not bar.disable:
                    bar.set_postfix({"epoch": model.epochs, **scores}, refresh=False)
                optimizer = model.optimizer
                stop = [callback.on_epoch(model, history) for callback in callbacks]
                if model.optimizer is not optimizer:
                    sound = self._runner.bookmark(), model.epochs  # older slots may not fit it
                if any(self._ranks.gather(any(stop))):
                    break
        return history

    def _epoch(self, bar: Any) -> dict[str, float]:
        runner, epoch = self._runner, self._model.epochs
        rate = float(learning_rates(runner, 1, epoch).array[0])
        self._ranks.require_same({"the learning rate": rate})
        totals: dict[str, float] = {}
        rows = 0
        for feeds, span in self._data.epoch(self._model.seed, epoch):
            for steps in self._paced(span):
                lr = learning_rates(runner, steps.repeats, epoch)
                results = self._ranks.train(runner, feeds | self._weighting | {"lr": lr}, steps)
                self._add(totals, results, steps.rows)
                rows += steps.rows * steps.repeats
                bar.update(steps.repeats)
        scores = {name: total / rows for name, total in totals.items()}
        if self._validates:
            validated = mean_scores(runner, self._validation, self._ranks)
            scores |= {f"val_{name}": score for name, score in validated.items()}
        self._check(scores)
        return scores | {"lr": rate}

    def _paced(self, span: Steps) -> Iterator[Steps]:
        """Cut a span into runs that are short enough for the bar and the divergence check."""
        done = 0
        while done < span.repeats:
            repeats, began = min(self._steps_per_run, span.repeats - done), time.perf_counter()
            yield span._replace(repeats=repeats, start=span.start + done * span.rows)
            done += repeats
            fitting = _SECONDS_PER_RUN * repeats / (time.perf_counter() - began)
            # Every rank must cut at the same steps.
            self._steps_per_run = min(_MOST_STEPS_PER_RUN, *self._ranks.gather(int(fitting) or 1))

    def _add(self, totals: dict[str, float], results: Arrays, rows: int) -> None:
        for name, means in results.items():
            values = to_numpy(means).astype(np.float64)
            if name == "loss" and self._first_loss is None:
                self._first_loss = float(values[0])
            # Added one by one, so that the total does not depend on how the steps were paced.
            values *= rows
            values[0] += totals.get(name, 0.0)
            totals[name] = float(values.cumsum()[-1])
        if not math.isfinite(totals["loss"]):
            raise DivergenceError(f"the loss became {totals['loss']}")

    def _check(self, scores: dict[str, float]) -> None:
        first, xp = self._first_loss or 0.0, self._runner.step.place.xp
        if scores["loss"] > _DIVERGED_RATIO * max(1.0, first):
            raise DivergenceError(f"the loss rose from {first:.3g} to {scores['loss']:.3g}")
        if not math.isfinite(scores.get("val_loss", 0.0)):
            raise DivergenceError(f"the validation loss became {scores['val_loss']}")
        if (now := self._runner.bookmark()).is_known_finite:
            return
        arrays = now.read().arrays()
        verdicts = [xp.all(xp.isfinite(array)) for array in arrays.values()]
        if verdicts and not (finite := to_numpy(xp.stack(verdicts))).all():
            raise DivergenceError(f"{list(arrays)[finite.argmin()]} is no longer finite")
