"""The training step on a batch whose rows are spread over the ranks."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import accumulate
from math import prod

from arraynet.arrays import Array, Arrays, Namespace
from arraynet.compiler.graph import TraceError
from arraynet.compiler.symbols import Symbol, as_symbol
from arraynet.compiler.tracing import TRACED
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
    is_traced: bool = False

    def __call__(self, step: Step, variables: Variables, batch: Arrays) -> Outcome:
        peers = replace(self, is_traced=step.place.xp is TRACED.xp)
        return step._replace(peers=peers).train(variables, batch)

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
        if self.is_traced:
            inputs = tuple(map(as_symbol, parts))
            vector = Symbol("exchange", inputs, (sum(sizes.values()),), inputs[0].kind)
        elif isinstance(parts[0], Symbol):
            raise TraceError("no gradient is derived through ctx.peers.sum")
        else:
            vector = self.exchange(xp.concat([xp.reshape(part, (-1,)) for part in parts]))
        ends = dict(zip(names, accumulate(sizes[name] for name in names), strict=True))
        sums = {name: vector[ends[name] - sizes[name] : ends[name]] for name in names}
        return {
            name: xp.astype(xp.reshape(sums[name], array.shape), array.dtype, copy=False)
            for name, array in arrays.items()
        }
