"""An Optuna study from which any number of workers, any of which may be killed, take their trials.

A search of `n` trials has the tickets 0 to `n - 1`. Each Optuna trial takes the lowest free one,
and gives it up if it fails or its worker falls silent. So every ticket is run to its end just once.
"""

import os
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

try:
    import optuna
except ModuleNotFoundError as error:
    error.add_note('tune needs Optuna: pip install "arraynet[tune]"')
    raise
from optuna.exceptions import StorageInternalError, UpdateFinishedTrialError
from optuna.trial import FrozenTrial, TrialState

_BEATS_PER_GRACE = 6
_POLL_SECONDS = 0.1
_OPENING_ATTEMPTS = 4


@contextmanager
def open_study(
    storage: Any, name: str, definition: Mapping[str, str], **options: Any
) -> Iterator[optuna.Study]:
    """The study of this name, new or begun. One that was begun must have the same definition."""
    if isinstance(storage, str | os.PathLike) and "://" not in os.fspath(storage):
        Path(storage).parent.mkdir(parents=True, exist_ok=True)
        storage = f"sqlite:///{Path(storage).resolve()}"
    database = _connect(storage) if isinstance(storage, str) else None
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(verbosity, optuna.logging.WARNING))
    try:
        study = optuna.create_study(
            storage=database or storage, study_name=name, load_if_exists=True, **options
        )
        if (begun := study.user_attrs.get("definition")) is None:
            study.set_user_attr("definition", begun := dict(definition))
        for key in sorted(definition.keys() | begun.keys()):
            if begun.get(key) != definition.get(key):
                raise ValueError(
                    f"the storage holds a search named {name!r} whose {key} is {begun.get(key)}, "
                    f"not {definition.get(key)}. Give this search another name."
                )
        yield study
    finally:
        optuna.logging.set_verbosity(verbosity)
        if database:
            database.remove_session()
            database.engine.dispose()


def _connect(url: str) -> optuna.storages.RDBStorage:
    from sqlalchemy.exc import DatabaseError

    # Workers that start together race to create the tables, and the losers fail.
    for attempt in range(1, _OPENING_ATTEMPTS):
        with suppress(DatabaseError, StorageInternalError):
            return optuna.storages.RDBStorage(url)
        time.sleep(0.3 * attempt)
    return optuna.storages.RDBStorage(url)


class Tickets:
    def __init__(self, study: optuna.Study, count: int, grace: float) -> None:
        self._study, self._count, self._grace = study, count, grace
        self._last_heard: dict[int, tuple[int, float]] = {}

    def finished(self) -> list[FrozenTrial]:
        states = (TrialState.COMPLETE, TrialState.PRUNED)
        trials = self._study.get_trials(deepcopy=False, states=states)
        # Keyed, in case a worker that was given up on finished in the same instant.
        return list(
            {t.user_attrs["ticket"]: t for t in trials if "ticket" in t.user_attrs}.values()
        )

    def remaining(self) -> int:
        return len(set(range(self._count)) - {t.user_attrs["ticket"] for t in self.finished()})

    @contextmanager
    def take(self) -> Iterator[tuple[optuna.Trial, int] | None]:
        """A trial to finish and its ticket or, after a short wait, None if others hold them all."""
        if self._lowest_free(self._live()) is None:
            time.sleep(_POLL_SECONDS)
            yield None
            return
        trial = self._study.ask()
        try:
            # A worker that stalls for longer than the grace finds its trial closed, and moves on.
            with suppress(UpdateFinishedTrialError), self._heartbeat(trial):
                yield self._claim(trial)
        finally:
            self._fail(trial.number)

    def _claim(self, trial: optuna.Trial) -> tuple[optuna.Trial, int] | None:
        def chooses_first(other: FrozenTrial) -> bool:
            undecided = other.state == TrialState.RUNNING and "ticket" not in other.user_attrs
            return undecided and other.number < trial.number

        # Choosing in the order of Optuna's numbers keeps two workers from taking the same ticket.
        while any(map(chooses_first, live := self._live())):
            time.sleep(_POLL_SECONDS)
        if (ticket := self._lowest_free(live)) is None:
            return None
        trial.set_user_attr("ticket", ticket)
        return trial, ticket

    def _lowest_free(self, live: list[FrozenTrial]) -> int | None:
        held = {trial.user_attrs.get("ticket") for trial in live}
        return next((ticket for ticket in range(self._count) if ticket not in held), None)

    def _live(self) -> list[FrozenTrial]:
        """The trials that have not failed. Those whose workers are silent fail here."""
        # Silence is timed on this worker's own clock, since machines may disagree on the time.
        now, trials = time.monotonic(), self._study.get_trials(deepcopy=False)
        for trial in trials:
            if trial.state == TrialState.RUNNING:
                beat, heard = trial.user_attrs.get("beat", 0), self._last_heard.get(trial.number)
                if heard is None or heard[0] != beat:
                    self._last_heard[trial.number] = beat, now
                elif now - heard[1] > self._grace:
                    self._fail(trial.number)
        return [trial for trial in trials if trial.state != TrialState.FAIL]

    def _fail(self, number: int) -> None:
        with suppress(UpdateFinishedTrialError):
            self._study.tell(number, state=TrialState.FAIL, skip_if_finished=True)

    @contextmanager
    def _heartbeat(self, trial: optuna.Trial) -> Iterator[None]:
        # Optuna's own heartbeat serves only databases, and only `Study.optimize`.
        def beat() -> None:
            beats = 0
            while not done.wait(self._grace / _BEATS_PER_GRACE):
                with suppress(UpdateFinishedTrialError, StorageInternalError):
                    trial.set_user_attr("beat", beats := beats + 1)

        done, thread = threading.Event(), threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
