"""Tracing code that the user wrote, which may not be the pure function that a graph is."""

import dataclasses
import pickle
import random
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import FrameType
from typing import Any

import numpy as np

from arraynet.compiler.graph import Graph, TraceError
from arraynet.compiler.interface import CompileError
from arraynet.compiler.symbols import Symbol, as_symbol, find_origin
from arraynet.compiler.tracing import ancestry, graph_of
from arraynet.layers import Context, Layer
from arraynet.layers.base import describe
from arraynet.losses import Loss
from arraynet.optimizers import Optimizer
from arraynet.training.purity import Bindings

Formula = Callable[[], dict[str, Any]]
"""Runs a step on fresh symbols, and gives its outputs."""


def user_parts(part: object) -> Iterator[object]:
    """The layers, losses and optimizers in `part` whose classes are not this library's."""
    is_formula = isinstance(part, Layer | Loss | Optimizer)
    if is_formula and not type(part).__module__.startswith("arraynet."):
        yield part
    if isinstance(part, tuple):
        for item in part:
            yield from user_parts(item)
    elif dataclasses.is_dataclass(part) and not isinstance(part, type):
        yield from user_parts(tuple(getattr(part, f.name) for f in dataclasses.fields(part)))


class UserCode:
    def __init__(self, parts: list[object]) -> None:
        self._parts = parts
        self.bindings = Bindings(parts)
        self._traced: set[Hashable] = set()

    def is_traced(self, key: Hashable) -> bool:
        """Whether the last trace under this key still holds. Ask before each `trace`."""
        if not self.bindings.unchanged():
            self._traced = set()
            if self.bindings.are_known:
                self.bindings = Bindings(self._parts)
        return key in self._traced

    def trace(self, key: Hashable, formula: Formula, *, twice: bool) -> Graph:
        """The formula's graph, if it has just one. Global random generators are left as found."""
        graph = graph_of(self._run(formula))
        if twice and graph != graph_of(self._run(formula)):
            raise CompileError(
                f"{self._unsteady_part(formula)} cannot be compiled: it gives a different result "
                "each time it runs. Draw random numbers from ctx.random, and count with ctx.step"
            )
        self._traced.add(key)
        return graph

    def _run(self, formula: Formula) -> dict[str, Any]:
        before = _generators()
        try:
            outputs = formula()
        except Exception as error:
            _restore(before)
            culprit = self._innermost(reversed(list(traceback.walk_tb(error.__traceback__))))
            if not culprit and not isinstance(error, TraceError):
                raise
            raise CompileError(f"{culprit or self._all()} cannot be compiled: {error}") from error
        if _generators() != before:
            culprit = self._unsteady_part(formula)
            _restore(before)
            raise CompileError(
                f"{culprit} cannot be compiled: it draws from a global random generator. Use "
                "ctx.random"
            )
        return outputs

    def _unsteady_part(self, formula: Formula) -> str:
        """Where two more runs of the formula first part ways."""
        token = find_origin.set(lambda: self._innermost(traceback.walk_stack(None)))
        try:
            runs = [ancestry({k: as_symbol(v) for k, v in formula().items()}) for _ in range(2)]
        finally:
            find_origin.reset(token)
        differing = (
            pair for pair in zip(*runs, strict=False) if _essence(pair[0]) != _essence(pair[1])
        )
        return next((a.origin or b.origin for a, b in differing), "") or self._all()

    def _innermost(self, frames: Iterable[tuple[FrameType, int]]) -> str:
        for frame, _ in frames:
            part, ctx = frame.f_locals.get("self"), frame.f_locals.get("ctx")
            if any(part is own for own in self._parts):
                placed = isinstance(part, Layer) and isinstance(ctx, Context)
                return describe(part, ctx.path) if placed else type(part).__name__  # type: ignore[arg-type, union-attr]
        return ""

    def _all(self) -> str:
        return " or ".join(dict.fromkeys(type(part).__name__ for part in self._parts))


def _essence(symbol: Symbol) -> tuple[Any, ...]:
    return symbol.op, symbol.shape, symbol.kind, symbol.attr


def _generators() -> tuple[Any, ...]:
    # As bytes, since NumPy's state holds arrays and so cannot be compared.
    return random.getstate(), pickle.dumps(np.random.get_state(legacy=False))  # noqa: NPY002


def _restore(generators: tuple[Any, ...]) -> None:
    python, numpy = generators
    random.setstate(python)
    np.random.set_state(pickle.loads(numpy))  # noqa: NPY002
