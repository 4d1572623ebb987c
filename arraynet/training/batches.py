"""The two kinds of training data, arrays and streams, and the batches of one epoch of each."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from arraynet.arrays import Array, Place
from arraynet.compiler.interface import Feed, Steps
from arraynet.random import Purpose, Stream
from arraynet.training.ranks import Ranks
from arraynet.training.schema import Examples, Schema, as_samples
from arraynet.training.step import Recipe

Batches = Iterator[tuple[dict[str, Feed], Steps]]


def _joins_previous(recipe: Recipe, rows: int, batch_size: int) -> bool:
    """Whether a last batch is too small to give a layer usable statistics."""
    small = rows == 1 or 2 * rows < batch_size
    return small and any(layer.uses_batch_statistics for _, layer in recipe.net.leaves())


class ArrayData:
    """Rows in arrays, which are checked once. Its batches count the rows of all ranks."""

    def __init__(
        self,
        recipe: Recipe,
        schema: Schema,
        examples: Examples,
        batch_size: int,
        shuffle: bool,
        ranks: Ranks,
    ) -> None:
        self._examples, self._place, self._shuffle = examples, schema.place, shuffle
        self._ranks, shards = ranks, ranks.gather(examples.rows)
        whole, rest = divmod(sum(shards), batch_size)
        if whole and rest and _joins_previous(recipe, rest, batch_size):
            whole, rest = whole - 1, rest + batch_size
        spans = [Steps(batch_size, whole), Steps(rest, 1, whole * batch_size)]
        self._spans = [steps for steps in spans if steps.rows * steps.repeats]
        self.steps_per_epoch: int | None = sum(steps.repeats for steps in self._spans)
        ranks.share_out(shards, self._spans)

    def __iter__(self) -> Iterator[Examples]:
        yield self._examples

    def epoch(self, seed: int, index: int) -> Batches:
        order = None
        if self._shuffle:
            random = Stream.start(seed, Purpose.SHUFFLE, index, self._place, "float32")
            order = self._ranks.own_stream(random).permutation(self._examples.rows)
        for steps in self._spans:
            yield self._examples.feeds, steps._replace(order=order)


class BatchSource:
    """A user's re-iterable of `(x, y)` batches, with its first batch on view."""

    def __init__(self, batches: Any, place: Place | None) -> None:
        if hasattr(batches, "shape") or not isinstance(batches, Iterable):
            raise ValueError("fit needs y, unless x is a re-iterable of (x, y) batches")
        if isinstance(batches, Iterator):
            raise ValueError(
                "the batches come from an iterator, which runs out after one pass. Pass a list, "
                "or an object whose __iter__ starts again."
            )
        self._batches = batches
        # The pass begun here is the first one used: a source may reshuffle whenever it restarts.
        begun = self._pairs()
        x, y = next(begun)
        self.first = as_samples(x, "x", place), y
        self._begun: Iterator[tuple[Any, Any]] | None = chain([(x, y)], begun)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        begun, self._begun = self._begun, None
        return begun or self._pairs()

    def _pairs(self) -> Iterator[tuple[Any, Any]]:
        index = -1
        for index, batch in enumerate(self._batches):
            if not isinstance(batch, tuple | list) or len(batch) != 2:
                raise ValueError(
                    f"fit needs y, or batches that are (x, y) pairs, but batch {index} is not one"
                )
            yield batch[0], batch[1]
        if index < 0:
            raise ValueError("a pass over the batches gave none. They must be re-iterable.")


class StreamData:
    """Batches from a source, each checked as it comes."""

    steps_per_epoch: int | None = None

    def __init__(self, recipe: Recipe, schema: Schema, source: BatchSource) -> None:
        self._recipe, self._schema, self._source = recipe, schema, source

    def __iter__(self) -> Iterator[Examples]:
        for index, (x, y) in enumerate(self._source):
            yield self._schema.examples(self._recipe, x, y, prefix=f"batch {index}'s ")

    def epoch(self, seed: int, index: int) -> Batches:
        may_join = _joins_previous(self._recipe, 1, 1)
        for examples in self._with_small_last_joined() if may_join else self:
            yield examples.feeds, Steps(examples.rows)

    def _with_small_last_joined(self) -> Iterator[Examples]:
        held: list[Examples] = []
        for examples in self:
            # A source may refill the same buffer, so a batch that waits is copied.
            held.append(self._joined([examples]))
            if len(held) > 2:
                yield held.pop(0)
        if len(held) == 2 and _joins_previous(self._recipe, held[1].rows, held[0].rows):
            held = [self._joined(held)]
        yield from held

    def _joined(self, parts: list[Examples]) -> Examples:
        xp = self._schema.place.xp

        def join(name: str, dtype: str) -> Array:
            # Indexing makes a sparse batch dense.
            arrays = [part.feeds[name].array[:, ...] for part in parts]
            return xp.concat([xp.astype(array, getattr(xp, dtype)) for array in arrays])

        feeds = {name: Feed(join(name, f.dtype), f.dtype) for name, f in parts[0].feeds.items()}
        return Examples(feeds, sum(part.rows for part in parts))
