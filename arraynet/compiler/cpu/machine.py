"""State in native memory, and programs that run on it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from arraynet.arrays import Array, Arrays
from arraynet.compiler.cpu.calls import ARENA, NOT_FINITE, REGION_BITS, STATE_BLOCK, FeedForm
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
        self._entry = NATIVE(image.entry)

    def run(self, feeds: Mapping[str, Feed], steps: Steps) -> Arrays:
        words, image = self._words, self._image
        order = None if steps.order is None else np.ascontiguousarray(steps.order, np.int64)
        for name, offset in image.feeds.items():
            binding = _binding(feeds[name], steps, order)
            words[offset // 8 : offset // 8 + len(binding)] = binding
        results = {}
        for name, word, shape, dtype in self._results:
            results[name] = np.empty((steps.repeats * shape[0], *shape[1:]), dtype)
            words[word] = address_of(results[name])
        words[_FAULT], words[_REPEATS], words[_TEAM] = 0, steps.repeats, 0
        wanted = image.threads > 1 and image.cost * steps.repeats > _WORTH_WAKING
        if wanted and not team.lock.locked():
            with team.lock:
                words[_TEAM] = team.wake(image.threads - 1)
                self._entry(self._address, None)
        else:
            self._entry(self._address, None)
        if words[_FAULT] == NOT_FINITE:
            raise NotFiniteError("the data has a value that is not finite")
        if words[_FAULT]:
            raise IndexError("an index is out of range")
        return results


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
    if not math.prod(array.shape):
        raise ValueError("a feed cannot be empty")
    return FeedBinding(address_of(array), row_bytes, rows - 1, start, advance, listed)
