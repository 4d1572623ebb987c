"""State in the GPU's memory, and programs that run on it.

The caller makes the right device current. Work goes to the current stream, and each method waits
for its own work before it returns, so the next call may come on any stream.
"""

import functools
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any

import cupy
import numpy as np

from arraynet.arrays import Array, Arrays
from arraynet.compiler.cuda.driver import Recording, new_workspace, view
from arraynet.compiler.cuda.linking import NOT_FINITE, OUT_OF_RANGE, Image, aligned, link
from arraynet.compiler.cuda.tiling import Tuning
from arraynet.compiler.feeds import FeedBinding, forms_of
from arraynet.compiler.graph import Graph
from arraynet.compiler.interface import STATE, Feed, NotFiniteError, Steps


class CudaMachine:
    tuning = Tuning()

    def __init__(self, state: Mapping[str, Any]) -> None:
        self._forms = {k: (v.shape, v.dtype) for k, v in state.items() if type(v) is not int}
        self._counters = [name for name in state if name not in self._forms]
        self._offsets = {name: 8 * i for i, name in enumerate(self._counters)}
        size = aligned(8 * len(self._counters) or 1)
        for name in self._forms:
            self._offsets[name], size = size, size + aligned(state[name].nbytes)
        self._memory = cupy.empty(size, np.uint8)
        self._workspace = functools.cache(new_workspace)
        self.write(state)

    @staticmethod
    def block_rows(width: int) -> int:
        return min(1 << 14, (1 << 22) // width)

    def read(self) -> dict[str, Any]:
        copy = self._memory.copy()
        counters = view(copy, 0, (len(self._counters) or 1,), np.int64).get().tolist()
        values = dict(zip(self._counters, counters, strict=False))
        return values | {name: self._view(copy, name) for name in self._forms}

    def read_later(self) -> tuple[Callable[[], dict[str, Any]], bool]:
        return self.read().copy, False

    def counter(self, name: str) -> int:
        return int(self._view(self._memory, name).get()[0])

    def write(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            if name in self._forms:
                self._view(self._memory, name)[...] = value
            else:
                self._view(self._memory, name).fill(np.int64(value))
        cupy.cuda.get_current_stream().synchronize()

    def load(self, graph: Graph, feeds: Mapping[str, Feed]) -> "CudaProgram":
        forms = forms_of(feeds)
        offsets = tuple((STATE + name, offset) for name, offset in self._offsets.items())
        image = link(graph.structure, forms, offsets, self.tuning)
        return CudaProgram(graph, image, self._memory, self._workspace)

    def _view(self, memory: Array, name: str) -> Array:
        return view(memory, self._offsets[name], *self._forms.get(name, ((1,), np.int64)))


class CudaProgram:
    def __init__(
        self, graph: Graph, image: Image, state: Array, workspace: Callable[[], Array]
    ) -> None:
        self._image = image
        preset = image.preset.copy()
        with np.errstate(over="ignore"):
            for matrix, (_, offset) in image.addresses.items():
                if matrix.op == "number":
                    preset[offset : offset + 8].view(matrix.dtype)[0] = graph.numbers[matrix.attr]
        arena = cupy.empty(image.size, np.uint8)
        arena[: len(preset)].set(preset)
        self._words = view(arena, 0, (image.words,), np.int64)
        nodes, outputs = graph.structure
        self._results = {
            name: (nodes[i].shape or (1,), nodes[i].dtype)
            for name, i in outputs
            if name in image.drains
        }
        self._recording = Recording(image, arena, state, workspace)

    def run(self, feeds: Mapping[str, Feed], steps: Steps) -> Arrays:
        """The host says where the arrays are, queues every step, and then waits once."""
        image, words = self._image, np.zeros(self._image.words, np.int64)
        if steps.order is not None:
            steps = steps._replace(order=cupy.asarray(steps.order, np.int32, order="C"))
        resident = {
            name: feed._replace(array=cupy.asarray(feed.array)) if feed.part == "number" else feed
            for name, feed in feeds.items()
            if name in image.feeds
        }
        for name, feed in resident.items():
            binding = FeedBinding.of(feed, steps, attrgetter("data.ptr"))
            words[image.feeds[name] : image.feeds[name] + len(binding)] = binding
        results = {}
        for name, (shape, dtype) in self._results.items():
            results[name] = cupy.empty((steps.repeats * shape[0], *shape[1:]), dtype)
            words[image.drains[name]] = results[name].data.ptr
        self._words.set(words)
        try:
            self._recording.replay(steps.repeats, steps.exchange)
        finally:
            # This waits. Even after Ctrl-C, the arrays above must outlive the queued steps.
            outcome = self._words.get()
        if outcome[NOT_FINITE]:
            raise NotFiniteError("the data has a value that is not finite")
        if outcome[OUT_OF_RANGE]:
            raise IndexError("an index is out of range")
        return results
