"""State in native memory, and the programs that run on it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from arraynet.arrays import Array, Arrays
from arraynet.compiler.cpu.layout import Layout, allocate
from arraynet.compiler.cpu.linking import link
from arraynet.compiler.cpu.programs import CpuProgram, IndependentSteps
from arraynet.compiler.cpu.target import host_target
from arraynet.compiler.cpu.team import thread_limit
from arraynet.compiler.feeds import forms_of
from arraynet.compiler.graph import Graph
from arraynet.compiler.interface import STATE, Feed, Program
from arraynet.compiler.views import matrix_shape


class CpuMachine:
    def __init__(self, state: Mapping[str, Any]) -> None:
        self._shapes = {name: None if type(v) is int else v.shape for name, v in state.items()}
        self._layouts, offsets, size = {}, {}, 0
        for name, value in state.items():
            dtype = "int64" if type(value) is int else value.dtype.name
            self._layouts[name] = Layout.of(matrix_shape(self._shapes[name] or ()), dtype)
            offsets[name], size = size, size + self._layouts[name].size()
        self._memory, self._starts = allocate(size), offsets
        self._panels = self._panels_in(self._memory)
        self._offsets = tuple((STATE + name, offset) for name, offset in offsets.items())
        self._real_dtypes = {each.dtype for each in self._layouts.values() if "float" in each.dtype}
        self.write(state)

    @staticmethod
    def block_rows(width: int) -> int:
        return min(256, (1 << 17) // width)

    def read(self) -> dict[str, Any]:
        return self._values(self._panels)

    def read_later(self) -> tuple[Callable[[], dict[str, Any]], bool]:
        """One copy and one test of the whole block cost far less than one of each array."""
        copy = self._memory.copy()
        # A counter, a spare lane or another dtype can only raise a false alarm.
        is_finite = all(np.isfinite(copy.view(dtype)).all() for dtype in self._real_dtypes)
        return lambda: self._values(self._panels_in(copy)), is_finite

    def _panels_in(self, memory: Array) -> Arrays:
        return {k: self._layouts[k].panels(memory[start:]) for k, start in self._starts.items()}

    def _values(self, panels: Arrays) -> dict[str, Any]:
        return {
            name: int(panels[name][0, 0, 0])
            if shape is None
            else self._layouts[name].read(panels[name]).reshape(shape)
            for name, shape in self._shapes.items()
        }

    def counter(self, name: str) -> int:
        return int(self._panels[name][0, 0, 0])

    def write(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            self._layouts[name].write(self._panels[name], value)

    def load(self, graph: Graph, feeds: Mapping[str, Feed]) -> Program:
        forms = forms_of(feeds)

        def program(threads: int) -> CpuProgram:
            image = link(graph.structure, forms, self._offsets, threads, host_target())
            return CpuProgram(graph, image, self._memory)

        nodes, outputs = graph.structure
        assigns = any(name.startswith(STATE) for name, _ in outputs)
        if assigns or any(node.op == "exchange" for node in nodes):
            return program(thread_limit())
        return IndependentSteps(program, thread_limit())
