"""The training step on a batch whose rows are spread over the ranks."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate
from math import prod

from arraynet.arrays import Array, Arrays, Namespace
from arraynet.compiler.symbols import Symbol, as_symbol
from arraynet.peers import Peers
from arraynet.random import Stream
from arraynet.training.step import Outcome, Step
from arraynet.training.variables import Variables


@dataclass(frozen=True)
class SharedBatch(Peers):
    """Called, it is a task for an engine, which keeps one program for all that compare equal."""

    rank: int
    total_rows: int
    exchange: Callable[[Array], Array] = field(compare=False)
    """Sums a vector over the ranks. A compiled step calls `Steps.exchange` in its place."""

    shared = True

    def __call__(self, step: Step, variables: Variables, batch: Arrays) -> Outcome:
        return step._replace(peers=self).train(variables, batch)

    def rows(self, own: int) -> int:
        return self.total_rows

    def own_stream(self, random: Stream) -> Stream:
        return random.child(self.rank)

    def sum(self, arrays: Arrays, xp: Namespace) -> Arrays:
        # With the large arrays first, a small one of odd size puts none of them out of alignment.
        sizes = {name: prod(array.shape) for name, array in arrays.items()}
        names = sorted(arrays, key=lambda name: (-sizes[name], name))
        dtype = xp.result_type(*arrays.values())
        parts = [xp.astype(arrays[name], dtype, copy=False) for name in names]
        if isinstance(parts[0], Symbol):
            inputs = tuple(map(as_symbol, parts))
            vector = Symbol("exchange", inputs, (sum(sizes.values()),), inputs[0].kind)
        else:
            vector = self.exchange(xp.concat([xp.reshape(part, (-1,)) for part in parts]))
        ends = dict(zip(names, accumulate(sizes[name] for name in names), strict=True))
        sums = {name: vector[ends[name] - sizes[name] : ends[name]] for name in names}
        return {
            name: xp.astype(xp.reshape(sums[name], array.shape), array.dtype, copy=False)
            for name, array in arrays.items()
        }
