"""The processes that take part in a `fit`. Without a communicator, there is just this one."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

from arraynet.arrays import Arrays
from arraynet.compiler.interface import Feed, Steps
from arraynet.random import Stream
from arraynet.training.runner import Runner
from arraynet.training.schema import Schema
from arraynet.training.step import Step

if TYPE_CHECKING:
    from arraynet.training.snapshot import Snapshot

Value = TypeVar("Value")


class Ranks:
    """One process by itself. With more, all must call these methods in the same order."""

    rank = 0
    size = 1

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value, in the order of the ranks."""
        return [value]

    def require_same(self, settings: dict[str, Any]) -> None:
        first, *others = self.gather(settings)
        for rank, other in enumerate(others, 1):
            for name, value in first.items():
                if other[name] != value:
                    raise ValueError(
                        f"the ranks must agree on {name}, but rank 0 has {value!r} and rank {rank} "
                        f"has {other[name]!r}"
                    )

    def require_like_data(self, schema: Schema, sample_weight: Any, class_weight: Any) -> None:
        self.require_same(
            {
                "the array library": schema.place.library,
                "the dtype": schema.dtype,
                "the shape of a row of x": schema.input_shape,
                "whether y is a vector": schema.flat_targets,
                "whether there is a sample_weight": sample_weight is not None,
                "whether there is a class_weight": class_weight is not None,
            }
        )

    def first_model(self, own: "Snapshot") -> "Snapshot | None":
        """Rank 0's model, with its arrays on the host, unless this rank's is the same."""
        return None

    def share_out(self, shards: Sequence[int], spans: Sequence[Steps]) -> None:
        """Before `train`: how many rows each rank holds, and the batches of an epoch."""

    def own_stream(self, random: Stream) -> Stream:
        """A stream that no other rank draws from."""
        return random

    def train(self, runner: Runner, feeds: dict[str, Feed], steps: Steps) -> Arrays:
        """Take steps, whose rows and start count the rows of all ranks, and give their scores."""
        return runner.run(Step.train, feeds, steps)


ONE_PROCESS = Ranks()


def joined(comm: Any) -> AbstractContextManager[Ranks]:
    """The scope of a `fit` on the ranks of an mpi4py communicator, or on this process if None."""
    if comm is None:
        return nullcontext(ONE_PROCESS)
    from arraynet.distributed import ranks  # importing mpi4py starts MPI

    return ranks.joined(comm)
