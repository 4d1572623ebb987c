"""State in native memory, and programs that run on it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from arraynet.arrays import Array, Arrays
from arraynet.compiler.cpu.calls import ARENA, NOT_FINITE, REGION_BITS, STATE_BLOCK, FeedForm
from arraynet.compiler.cpu.exchanges import exchanging
from arraynet.compiler.cpu.layout import Layout, address_of, allocate
from arraynet.compiler.cpu.linking import Image, link
from arraynet.compiler.cpu.runtime import Control
from arraynet.compiler.cpu.target import host_target
from arraynet.compiler.cpu.team import NATIVE, team, thread_limit
from arraynet.compiler.cpu.transfers import FeedBinding
from arraynet.compiler.graph import Graph
from arraynet.compiler.interface import STATE, Feed, NotFiniteError, Steps
from arraynet.compiler.views import matrix_shape

_WORTH_WAKING = 150_000
"""Cycles."""
_FAULT, _REPEATS, _TEAM = map(Control._fields.index, ("fault", "repeats", "team"))


class CpuMachine:
    def __init__(self, state: Mapping[str, Any]) -> None:
        self._shapes = {name: None if type(v) is int else v.shape for name, v in state.items()}
        self._layouts, offsets, size = {}, {}, 0
        for name, value in state.items():
            dtype = "int64" if type(value) is int else value.dtype.name
            self._layouts[name] = Layout.of(matrix_shape(self._shapes[name] or ()), dtype)
            offsets[name], size = size, size + self._layouts[name].size()
        self._memory = allocate(size)
        self._panels = {k: self._layouts[k].panels(self._memory[offsets[k] :]) for k in state}
        self._offsets = tuple((STATE + name, offset) for name, offset in offsets.items())
        self.write(state)

    @staticmethod
    def block_rows(width: int) -> int:
        return min(1024, (1 << 20) // width)

    def read(self) -> dict[str, Any]:
        return {
            name: self.counter(name)
            if shape is None
            else self._layouts[name].read(self._panels[name]).reshape(shape)
            for name, shape in self._shapes.items()
        }

    def counter(self, name: str) -> int:
        return int(self._panels[name][0, 0, 0])

    def write(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            self._layouts[name].write(self._panels[name], value)

    def load(self, graph: Graph, feeds: Mapping[str, Feed]) -> "CpuProgram":
        forms = tuple(
            (name, FeedForm(array.dtype.name, array.shape[1:], array.strides[1:]))
            for name, (array, _, _) in feeds.items()
        )
        image = link(graph.structure, forms, self._offsets, thread_limit(), host_target())
        return CpuProgram(graph, image, self._memory)


class CpuProgram:
    def __init__(self, graph: Graph, image: Image, state: Array) -> None:
        self._image, self._state = image, state
        self._memory = memory = allocate(image.size)
        self._address = base = address_of(memory)
        self._words = memory.view(np.int64)
        regions = (image.words + (1 << REGION_BITS - 1)) >> REGION_BITS
        shifts = np.array([0, base - ARENA, address_of(state) - STATE_BLOCK])
        self._words[image.words_offset // 8 : image.size // 8] = image.words + shifts[regions]
        control = Control(0, 0, 0, base + image.stages_offset, base + image.size)
        self._words[: len(control)] = control
        for offset, index, dtype in image.numbers:
            memory[offset : offset + 8].view(dtype)[0] = graph.numbers[index]
        nodes, outputs = graph.structure
        self._results = [
            (name, image.drains[name] // 8, nodes[i].shape or (1,), nodes[i].dtype)
            for name, i in outputs
            if name in image.drains
        ]
        self._entry: Callable[[int, None], None] = NATIVE(image.entry)
        self._header = self._words[: image.header_size // 8]
        self._bound: Array = None

    def run(self, feeds: Mapping[str, Feed], steps: Steps) -> Arrays:
        return self.bind(feeds, steps)()

    def bind(self, feeds: Mapping[str, Feed], steps: Steps) -> Callable[[], Arrays]:
        image, header = self._image, self._header.copy()
        order = None if steps.order is None else np.ascontiguousarray(steps.order, np.int32)
        for name, offset in image.feeds.items():
            binding = _binding(feeds[name], steps, order)
            header[offset // 8 : offset // 8 + len(binding)] = binding
        results = {}
        for name, word, shape, dtype in self._results:
            results[name] = np.empty((steps.repeats * shape[0], *shape[1:]), dtype)
            header[word] = address_of(results[name])
        header[_FAULT], header[_REPEATS] = 0, steps.repeats
        helpers = image.threads - 1 if image.cost * steps.repeats > _WORTH_WAKING else 0
        words, entry, address = self._header.data, self._entry, self._address
        if steps.exchange:
            entry = exchanging(steps.exchange)(entry)

        def run(_pointed_to: object = (dict(feeds), order)) -> Arrays:
            if self._bound is not header:
                self._header[:] = self._bound = header
            if helpers and not team.lock.locked():
                with team.lock:
                    words[_TEAM] = team.wake(helpers)
                    entry(address, None)
            else:
                words[_TEAM] = 0
                entry(address, None)
            if fault := words[_FAULT]:
                words[_FAULT] = 0
                if fault == NOT_FINITE:
                    raise NotFiniteError("the data has a value that is not finite")
                raise IndexError("an index is out of range")
            return results

        return run


def _binding(feed: Feed, steps: Steps, order: Array | None) -> FeedBinding:
    array = feed.array
    rows, row_bytes = (len(array), array.strides[0]) if array.ndim else (1, 0)
    start, advance, listed = 0, int(feed.part == "number"), 0
    if feed.part == "rows":
        start, advance = steps.start, steps.rows
        if order is not None:
            if len(order) != rows:
                raise ValueError(f"an order of {len(order)} cannot shuffle {rows} rows")
            listed = address_of(order)
    if not array.size:
        raise ValueError("a feed cannot be empty")
    return FeedBinding(address_of(array), row_bytes, rows - 1, start, advance, listed)
