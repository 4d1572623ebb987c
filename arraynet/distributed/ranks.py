"""The ranks of a communicator, as `fit` sees them."""

import pickle
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI

from arraynet.arrays import HOST, Array, Arrays, to_numpy
from arraynet.compiler.interface import Feed, Steps
from arraynet.distributed.batch import SharedBatch
from arraynet.distributed.cores import own_cores
from arraynet.distributed.job import Job
from arraynet.distributed.shares import Shares
from arraynet.distributed.transport import Sum, transport
from arraynet.random import Stream
from arraynet.training.ranks import ONE_PROCESS, Ranks, Value
from arraynet.training.runner import Runner
from arraynet.training.snapshot import Snapshot
from arraynet.training.step import Recipe


@contextmanager
def joined(comm: Any) -> Iterator[Ranks]:
    if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
        raise TypeError(
            f"comm must be an mpi4py intracommunicator, such as MPI.COMM_WORLD, not {comm!r}"
        )
    if comm.Get_size() == 1:
        yield ONE_PROCESS
        return
    job = Job(comm)
    with ExitStack() as cleanup, job.ending_together(), own_cores(job):
        yield MpiRanks(job, cleanup)


class MpiRanks(Ranks):
    def __init__(self, job: Job, cleanup: ExitStack) -> None:
        self._job, self._cleanup = job, cleanup
        self.rank, self.size = job.rank, job.size
        self._shares: Shares
        self._sum: Sum | None = None

    def gather(self, value: Value) -> list[Value]:
        return self._job.gather(value)

    def own_stream(self, random: Stream) -> Stream:
        return random.child(self.rank)

    def first_model(self, own: Snapshot) -> Snapshot | None:
        recipe = self._first_recipe(own.recipe)
        # Arrays are sent only if they differ, which spares a series of fits most of the cost.
        checksums, first = self.gather(_checksum(own)), own
        if len(set(checksums)) > 1:
            received = self._job.broadcast(None if self.rank else _without_recipe(own.to(HOST)))
            if checksums[self.rank] != checksums[0]:
                first = own._replace(**received)
        return None if first is own and recipe is own.recipe else first._replace(recipe=recipe)

    def _first_recipe(self, own: Recipe) -> Recipe:
        """It is sent only if some rank's reads differently, as a user's classes may not pickle."""
        if len(set(self.gather(re.sub(r" at 0x\w+", "", repr(own))))) == 1:
            return own
        try:
            pickled = b"" if self.rank else pickle.dumps(own)
        except Exception as error:
            raise ValueError(
                f"the ranks' models differ in their settings, and rank 0's cannot be sent to the "
                f"others: {error}. Make the same model on every rank."
            ) from error
        pickled = self._job.broadcast(pickled)
        return pickle.loads(pickled) if self.rank else own

    def share_out(self, shards: Sequence[int], spans: Sequence[Steps]) -> None:
        self._shares = Shares(shards, spans, self.rank)

    def train(self, runner: Runner, feeds: dict[str, Feed], steps: Steps) -> Arrays:
        place, rates = runner.step.place, feeds["lr"]
        self._sum = self._sum or transport(self._job, place, self._cleanup)
        parts = []
        with self._job.in_step():
            for own in self._shares.own(steps):
                # A rank without rows takes the step on its first row, and adds only zeros.
                exchange = partial(self._exchange, self._sum, not own.rows)
                task = SharedBatch(self.rank, steps.rows, partial(exchange, False))
                own = own._replace(rows=own.rows or 1, exchange=partial(exchange, True))
                parts.append(runner.run(task, feeds | {"lr": rates}, own))
                rates = rates._replace(array=rates.array[own.repeats :])
        return {name: place.xp.concat([part[name] for part in parts]) for name in parts[0]}

    def _exchange(self, total: Sum, idle: bool, compiled: bool, vector: Array) -> Array:
        if not self._job.committed:
            # The compiler may reorder or drop sums, and then they would not pair up.
            self.require_same({"whether the step can be compiled": compiled})
            self._job.commit()
        return total(vector, idle)


def _without_recipe(snapshot: Snapshot) -> dict[str, Any]:
    return {name: value for name, value in snapshot._asdict().items() if name != "recipe"}


def _checksum(snapshot: Snapshot) -> tuple[Any, ...]:
    """Of all that `_without_recipe` holds, wherever its arrays are."""
    settings = snapshot.seed, snapshot.dtype, snapshot.compile, snapshot.epochs
    if snapshot.built is None:
        return settings
    schema, variables = snapshot.built
    arrays = [np.ascontiguousarray(to_numpy(value)) for value in variables.flat().values()]
    return settings, schema[1:], *(zlib.crc32(array.data) for array in arrays)
