"""Messages between ranks, arranged so that an error on one cannot leave the others waiting.

Every exchange of messages opens with `Job.gather`. A rank that fails makes one more such call,
with its error, which meets whichever one the others come to next. Only between the sums of a run
of steps is there no such call to meet, and a failure there aborts the job.
"""

import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from mpi4py import MPI
from mpi4py.util import pkl5

PATIENCE = 60.0
"""The seconds that a rank which has failed waits for the others, before it aborts the job."""


class Job:
    def __init__(self, comm: MPI.Intracomm) -> None:
        # The copy keeps these messages apart from the user's. With pkl5 they may exceed 2 GB.
        self.comm = pkl5.Intracomm(comm.Dup())
        self.rank, self.size = comm.Get_rank(), comm.Get_size()
        self._failure: BaseException | None = None
        """An error that every rank has been told of. After it, nothing more is gathered."""
        self.committed = False

    def gather(self, value: Any) -> list[Any]:
        if self._failure:
            raise self._failure
        with _signals_deferred():
            values = self.comm.allgather(value)
            if failure := next((each for each in values if isinstance(each, _Failure)), None):
                self._failure = failure.error()
                raise self._failure
        return values

    def broadcast(self, value: Any) -> Any:
        """Rank 0's value, which must be sure to pickle and unpickle."""
        with self.in_step():
            self.commit()
            return self.comm.bcast(value)

    @contextmanager
    def in_step(self) -> Iterator[None]:
        """Around messages that cannot carry an error. Call `commit` before each."""
        with _signals_deferred():
            try:
                yield
            except BaseException as error:
                if self.committed:
                    self._abort(error)
                raise
            finally:
                self.committed = False

    def commit(self) -> None:
        """Up to the first call, as while a step is compiled, an error can still be shared."""
        if not self.committed:
            self.gather(None)
            self.committed = True

    @contextmanager
    def ending_together(self) -> Iterator[None]:
        """No rank leaves before the others have finished, and if one raises then all do."""
        try:
            yield
            self.gather(None)
        except BaseException as error:
            # Another rank may be waiting for this one in a callback's own collective.
            watchdog = threading.Timer(PATIENCE, self._abort, [error])
            watchdog.daemon = True
            watchdog.start()
            if not self._failure:
                self.comm.allgather(_Failure(self.rank, error))
            self.comm.Barrier()  # rank 0 may be writing a last checkpoint
            watchdog.cancel()
            raise
        finally:
            self.comm.Free()

    def _abort(self, error: BaseException) -> None:
        report = "".join(traceback.format_exception(error))
        sys.stderr.write(f"{report}Rank {self.rank} failed in fit, and is ending the job.\n")
        sys.stderr.flush()
        self.comm.Abort(1)


class _Failure:
    """An error on its way to the other ranks, which raise its like, so one handler fits all."""

    def __init__(self, rank: int, error: BaseException) -> None:
        self._rank, self._text = rank, f"{type(error).__name__}: {error}"
        self._pickled = b""
        with suppress(Exception):
            self._pickled = pickle.dumps(error)

    def error(self) -> BaseException:
        error: BaseException
        try:
            error = pickle.loads(self._pickled)
        except Exception:  # not every exception survives pickling
            error = RuntimeError(self._text)
        error.add_note(f"This was raised on rank {self._rank}.")
        return error


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """Hold back Ctrl-C and its like. A handler that raised would put this rank out of step."""
    caught: list[int] = []
    try:
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in _SIGNALS:
                    if callable(handler := signal.getsignal(number)):
                        stack.callback(signal.signal, number, handler)
                        signal.signal(number, lambda number, _: caught.append(number))
            yield
    finally:
        for each in caught:
            signal.raise_signal(each)


_SIGNALS = [
    number
    for number in signal.Signals
    if number.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGALRM", "SIGUSR1", "SIGUSR2")
]
