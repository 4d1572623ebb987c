"""Linked images with memory of their own, and how a run is started."""

import functools
import math
from collections.abc import Callable, Mapping

import numpy as np

from arraynet.arrays import Array, Arrays
from arraynet.compiler.cpu.calls import ARENA, NOT_FINITE, REGION_BITS, STATE_BLOCK
from arraynet.compiler.cpu.exchanges import exchanging
from arraynet.compiler.cpu.layout import address_of, allocate
from arraynet.compiler.cpu.linking import Image
from arraynet.compiler.cpu.runtime import Control
from arraynet.compiler.cpu.team import NATIVE, team
from arraynet.compiler.feeds import FeedBinding
from arraynet.compiler.graph import Graph
from arraynet.compiler.interface import Feed, NotFiniteError, Steps

_WORTH_WAKING = 150_000
"""Cycles."""
_LONGEST_CALL = 500_000_000
"""Cycles. Python sees Ctrl-C only between calls."""
_FAULT, _STOP, _TEAM = map(Control._fields.index, ("fault", "stop", "team"))


class CpuProgram:
    """Threads share each stage of each step."""

    def __init__(self, graph: Graph, image: Image, state: Array) -> None:
        self.image, self._state = image, state  # the calls point into both
        memory = allocate(image.size)
        base, words = address_of(memory), memory.view(np.int64)
        regions = (image.words + (1 << REGION_BITS - 1)) >> REGION_BITS
        shifts = np.array([0, base - ARENA, address_of(state) - STATE_BLOCK])
        words[image.words_offset // 8 : image.size // 8] = image.words + shifts[regions]
        self.control = Control(0, 0, 0, 0, base + image.stages_offset, base + image.size)
        words[: len(self.control)] = self.control
        for offset, index, dtype in image.numbers:
            memory[offset : offset + 8].view(dtype)[0] = graph.numbers[index]
        nodes, outputs = graph.structure
        self._results = [
            (name, image.drains[name] // 8, nodes[i].shape or (1,), nodes[i].dtype)
            for name, i in outputs
            if name in image.drains
        ]
        self._entry: Callable[[int, None], None] = NATIVE(image.entry)
        self._address, self._header = base, words[: image.header_size // 8]
        self._bound: Array = None

    def run(self, feeds: Mapping[str, Feed], steps: Steps) -> Arrays:
        return self.bind(feeds, steps)()

    def bind(self, feeds: Mapping[str, Feed], steps: Steps) -> Callable[[], Arrays]:
        steps, results = _with_native_order(steps), self.empty_results(steps)
        header = self._header_for(feeds, steps, results)
        image, words, entry, address = self.image, self._header.data, self._entry, self._address
        helpers = image.threads - 1 if image.cost * steps.repeats > _WORTH_WAKING else 0
        if steps.exchange:
            entry = exchanging(steps.exchange)(entry)

        def run(_pointed_to: object = (dict(feeds), steps)) -> Arrays:
            if self._bound is not header:
                self._header[:] = self._bound = header
            _start(entry, address, words, helpers)
            if words[_FAULT]:
                self.raise_fault()
            return results

        return run

    def empty_results(self, steps: Steps) -> Arrays:
        return {
            name: np.empty((steps.repeats * shape[0], *shape[1:]), dtype)
            for name, _, shape, dtype in self._results
        }

    def point_at(self, feeds: Mapping[str, Feed], steps: Steps, results: Arrays) -> None:
        self._header[:] = self._bound = self._header_for(feeds, steps, results)

    def raise_fault(self) -> None:
        """If a kernel has reported one."""
        fault, self._header[_FAULT] = self._header[_FAULT], 0
        if fault == NOT_FINITE:
            raise NotFiniteError("the data has a value that is not finite")
        if fault:
            raise IndexError("an index is out of range")

    def _header_for(self, feeds: Mapping[str, Feed], steps: Steps, results: Arrays) -> Array:
        header = self._header.copy()
        for name, offset in self.image.feeds.items():
            binding = FeedBinding.of(feeds[name], steps, address_of)
            header[offset // 8 : offset // 8 + len(binding)] = binding
        for name, word, _, _ in self._results:
            header[word] = address_of(results[name])
        header[_FAULT], header[_STOP] = 0, steps.repeats
        return header


class IndependentSteps:
    """Steps that change no state. Given enough, each thread takes whole ones in its own memory."""

    def __init__(self, program: Callable[[int], CpuProgram], threads: int) -> None:
        """`program` makes one for at most so many threads."""
        self._program, self._threads = program, threads

    @functools.cached_property
    def _shared(self) -> CpuProgram:
        return self._program(self._threads)

    @functools.cached_property
    def _copies(self) -> list[CpuProgram]:
        return [self._program(1) for _ in range(self._threads)]

    def bind(self, feeds: Mapping[str, Feed], steps: Steps) -> Callable[[], Arrays]:
        return self._shared.bind(feeds, steps)

    def run(self, feeds: Mapping[str, Feed], steps: Steps) -> Arrays:
        threads, repeats = self._threads, steps.repeats
        if repeats < 2 or (repeats % threads and repeats < 2 * threads):
            return self._shared.run(feeds, steps)
        steps, results = _with_native_order(steps), self._copies[0].empty_results(steps)
        for copy in self._copies:
            copy.point_at(feeds, steps, results)
        most = threads * math.ceil(_LONGEST_CALL / max(1, self._copies[0].image.cost))
        for start in range(0, repeats, most):
            self._run_span(start, min(most, repeats - start))
        return results

    def _run_span(self, first_step: int, repeats: int) -> None:
        """As one step of one stage, whose shares are each a record that runs a copy."""
        threads, image, records = min(self._threads, repeats), self._copies[0].image, list[int]()
        for i, copy in enumerate(self._copies[:threads]):
            start, stop = (first_step + repeats * share // threads for share in (i, i + 1))
            own = copy.control._replace(start=start, stop=stop)
            records += (8 * (len(own) + 2), image.entry, *own)
        words = np.empty(len(Control._fields) + threads + 2 + len(records), np.int64)
        address = address_of(words)
        stage, first = address + 8 * len(Control._fields), address + words.nbytes - 8 * len(records)
        bounds = range(first, address + words.nbytes + 1, records[0])
        words[:] = *Control(0, 0, 1, 0, stage, first), threads, *bounds, *records
        helpers = threads - 1 if image.cost * repeats > _WORTH_WAKING else 0
        _start(NATIVE(image.entry), address, words.data, helpers)
        for copy in self._copies:
            copy.raise_fault()


def _start(
    entry: Callable[[int, None], None], address: int, control: memoryview, helpers: int
) -> None:
    if helpers and not team.lock.locked():
        with team.lock:
            control[_TEAM] = team.wake(helpers)
            entry(address, None)
    else:
        control[_TEAM] = 0
        entry(address, None)


def _with_native_order(steps: Steps) -> Steps:
    if steps.order is None:
        return steps
    return steps._replace(order=np.ascontiguousarray(steps.order, np.int32))
