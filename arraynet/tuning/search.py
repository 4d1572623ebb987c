"""The search: draw values, train, prune, and rank."""

import math
import os
import platform
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from arraynet.settings import real_number, whole_number
from arraynet.training.fitting import DivergenceError
from arraynet.training.model import Model
from arraynet.training.monitoring import Metric, Mode, Monitor
from arraynet.tuning.candidates import Trainer
from arraynet.tuning.ranges import Range, label, values_of
from arraynet.tuning.trials import Trial, Trials

if TYPE_CHECKING:
    import optuna

_SAMPLERS = {"random": "RandomSampler", "tpe": "TPESampler"}
_FIT_OPTIONS = ("batch_size", "shuffle", "sample_weight", "class_weight", "callbacks")


class SearchResult(NamedTuple):
    model: Model
    """That of the best trial, with the weights of its best epoch."""
    trials: Trials


def tune(
    build: Callable[[dict[str, Any]], Model],
    space: Mapping[str, Any],
    train: Any,
    validation: tuple[Any, Any],
    *,
    trials: int,
    epochs: int = 10,
    monitor: Metric = "val_loss",
    mode: Mode | None = None,
    sampler: Literal["random", "tpe"] = "random",
    prune: "bool | optuna.pruners.BasePruner" = True,
    seed: int = 0,
    storage: "str | os.PathLike[str] | optuna.storages.BaseStorage | None" = None,
    name: str = "arraynet",
    grace: float = 30.0,
    progress: bool | None = None,
    **fit_options: Any,
) -> SearchResult:
    """Search `space` for the values that give the best validation score.

    Args:
        build: Makes a new model from a dict with a value for each name in `space`.
        space: A range or a fixed value for each name. "batch_size" and "epochs" also go to `fit`.
        train: A pair `(x, y)`, or a re-iterable of such batches.
        trials: How many to run in all, counting those that `storage` holds or other workers run.
        monitor: The score, as in `EarlyStopping`. A trial has that of its best epoch.
        prune: Whether to stop the trials that are outside the better half after 1, 2, 4... epochs,
            or an Optuna pruner.
        storage: The path of an SQLite file, a database's URL, or an Optuna storage. Calling again
            resumes the search, and calls from several processes share it.
        name: Tells apart the searches in one storage.
        grace: For how many seconds a worker may be silent before another redoes its trial.
        fit_options: batch_size, shuffle, sample_weight, class_weight or callbacks.
    """
    from tqdm import tqdm

    from arraynet.tuning.sharing import Tickets, open_study

    count, seed = whole_number("trials", trials), whole_number("seed", seed, least=0)
    grace = real_number("grace", grace, positive=True)
    if sampler not in _SAMPLERS:
        raise ValueError(f'sampler must be "random" or "tpe", not {sampler!r}')
    _check_space(space, fit_options)
    watched = Monitor(monitor, mode)
    options = fit_options | {"callbacks": tuple(fit_options.get("callbacks", ()))}
    trainer = Trainer(build, _arguments(train), watched, options | {"validation": validation})
    worker = _Worker(trainer, space, whole_number("epochs", epochs), sampler, seed)
    definition = {f"space[{key!r}]": label(entry) for key, entry in space.items()}
    definition |= {"monitor": watched.name, "mode": watched.mode, "epochs": str(epochs)}
    direction = f"{watched.mode}imize"
    with (
        open_study(storage, name, definition, direction=direction, pruner=_pruner(prune)) as study,
        tqdm(total=count, unit="trial", disable=None if progress is None else not progress) as bar,
    ):
        tickets = Tickets(study, count, grace)
        while remaining := tickets.remaining():
            bar.update(count - remaining - bar.n)
            with tickets.take() as taken:
                if taken:
                    worker.run(*taken)
        bar.update(count - bar.n)
        rows = sorted(map(worker.row, tickets.finished()), key=worker.rank)
    table = Trials(rows, space, watched.name, watched.mode)
    if table[0].status == "diverged":
        raise DivergenceError(
            f"all {len(table)} trials diverged. Search lower rates, or standardize the data."
        )
    return SearchResult(worker.model_of(table[0]), table)


class _Worker:
    """This process's part in a search."""

    def __init__(
        self, trainer: Trainer, space: Mapping[str, Any], epochs: int, sampler: str, seed: int
    ) -> None:
        self._trainer, self._space, self._epochs = trainer, space, epochs
        self._sampler, self._seed = sampler, seed
        self._best: tuple[Trial, Model] | None = None

    def run(self, trial: "optuna.Trial", ticket: int) -> None:
        import optuna

        def judge(epoch: int, score: float) -> bool:
            trial.report(score, epoch)
            return trial.should_prune()

        # With one seed for a whole search, every worker and every restart would draw the same.
        seed = int(np.random.SeedSequence([self._seed, ticket]).generate_state(1)[0])
        trial.study.sampler = getattr(optuna.samplers, _SAMPLERS[self._sampler])(seed=seed)
        drawn = {k: v.draw(trial, k) for k, v in self._space.items() if isinstance(v, Range)}
        values, began = values_of(self._space, drawn), time.perf_counter()
        try:
            model = self._trainer.new_model(values)
            if self._best and model is self._best[1]:
                raise ValueError("build must make a new Model each time, not return the same one")
            epochs = whole_number("epochs", values.get("epochs", self._epochs))
            progress = self._trainer.train(model, values, epochs, judge)
        except Exception as error:
            error.add_note(f"This was trial {ticket}, with the values {values}.")
            raise
        outcome = {
            "status": progress.status,
            "best_epoch": progress.best_epoch,
            "scores": progress.scores,
            "seconds": time.perf_counter() - began,
            "seed": model.seed,
            "worker": f"{platform.node()}:{os.getpid()}",
        }
        trial.set_user_attr("outcome", outcome)
        if progress.status == "complete":
            finished = trial.study.tell(trial, progress.best)
        else:
            # TPE learns from a pruned trial that its values are poor, and ignores a failed one.
            finished = trial.study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        row = self.row(finished)
        if self._best is None or self.rank(row) < self.rank(self._best[0]):
            self._best = row, model

    def row(self, trial: "optuna.trial.FrozenTrial") -> Trial:
        outcome, values = trial.user_attrs["outcome"], values_of(self._space, trial.params)
        sound = outcome["status"] != "diverged"
        score = outcome["scores"][outcome["best_epoch"] - 1] if sound else math.nan
        return Trial(trial.user_attrs["ticket"], values, score=score, **outcome)

    def rank(self, trial: Trial) -> tuple[bool, float, int]:
        if trial.status == "diverged":
            return True, 0.0, trial.number
        sign = 1 if self._trainer.monitor.mode == "min" else -1
        return False, sign * trial.score, trial.number

    def model_of(self, trial: Trial) -> Model:
        """Workers share no weights, so another's model is trained again from values and seed."""
        if self._best and self._best[0].number == trial.number:
            return self._best[1]
        model = self._trainer.new_model(trial.values, trial.seed)
        if self._trainer.train(model, trial.values, trial.best_epoch).status == "diverged":
            raise DivergenceError(
                f"trial {trial.number}, the best, diverged when it was trained again. Its values "
                f"are {trial.values}. Are build and the data those that the search began with?"
            )
        return model


def _check_space(space: Mapping[str, Any], fit_options: Mapping[str, Any]) -> None:
    if not isinstance(space, Mapping) or not all(isinstance(key, str) for key in space):
        raise TypeError(f"space must be a mapping from names to ranges, not {space!r}")
    if not any(isinstance(entry, Range) for entry in space.values()):
        raise ValueError(
            "space has nothing to search: lists and tuples are fixed values. Use the ranges in "
            'arraynet.tuning, as in {"lr": Log(1e-4, 1e-1), "width": Choice(64, 100)}.'
        )
    if unknown := sorted(fit_options.keys() - _FIT_OPTIONS):
        raise TypeError(f"tune has no argument {unknown[0]}. It passes {_FIT_OPTIONS} on to fit.")
    if "batch_size" in space and "batch_size" in fit_options:
        raise ValueError("batch_size is in the space, so it cannot be an argument too")


def _arguments(train: Any) -> tuple[Any, ...]:
    """The data as `fit` takes it. A list of two tuples is two batches, not a pair."""
    if isinstance(train, tuple | list) and len(train) == 2 and not isinstance(train[0], tuple):
        return tuple(train)
    return (train,)


def _pruner(prune: Any) -> "optuna.pruners.BasePruner":
    from optuna import pruners

    if isinstance(prune, pruners.BasePruner):
        return prune
    if prune not in (False, True):
        raise ValueError(f"prune must be True, False or an Optuna pruner, not {prune!r}")
    if prune:
        return pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=2)
    return pruners.NopPruner()
