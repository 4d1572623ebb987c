"""Tells when a user's formulas must give the same trace as last time, so that it can be skipped.

It follows every name that their code can read. If all lead to values that cannot change in place,
only rebinding one can change the trace, and that is quick to check. Anything else, such as a list,
an array or a function that might read a clock, leaves the code to be traced at every call.
"""

import builtins
import dis
from abc import ABC
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from functools import partial
from operator import is_
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from arraynet.layers import Layer
from arraynet.losses import Loss
from arraynet.optimizers import Optimizer

_PLAIN = {type(None), type(...), bool, int, float, str, bytes, range, np.ufunc}
_PURE_BUILTINS = """abs all any bool dict divmod enumerate float int isinstance len list map max min
pow range reversed round slice sorted str sum super tuple zip TypeError ValueError"""
_TRUSTED = {id(vars(builtins)[name]) for name in _PURE_BUILTINS.split()}
_NEVER_IN_A_STEP = {
    *("_abc_impl", "__init_subclass__", "__annotate_func__", "__init__", "__post_init__"),
    *("__repr__", "__eq__", "__hash__", "__setattr__", "__delattr__", "__replace__"),
}
_MISSING = object()


class _UnknownError(Exception):
    """The code can read something that may change unseen."""


class Bindings:
    """What the names that some parts can read are bound to now."""

    def __init__(self, parts: Iterable[object]) -> None:
        self._readers: list[Callable[[], Iterable[object]]] = []
        self._followed: dict[int, object] = {}
        self._classes: set[type] = {object, ABC}
        self._values: list[object] | None = None
        try:
            self._follow(tuple(parts))
            self._values = self._read()
        except _UnknownError:
            pass

    @property
    def are_known(self) -> bool:
        """False for code that is beyond this analysis."""
        return self._values is not None

    def unchanged(self) -> bool:
        if self._values is None:
            return False
        now = self._read()
        return len(now) == len(self._values) and all(map(is_, now, self._values))

    def _read(self) -> list[object]:
        return [value for reader in self._readers for value in reader()]

    def _follow(self, value: Any) -> None:
        if type(value) in _PLAIN or id(value) in _TRUSTED or id(value) in self._followed:
            return
        self._followed[id(value)] = value
        for held in self._held_by(value):
            self._follow(held)

    def _held_by(self, value: Any) -> Iterable[object]:
        if type(value) in (tuple, frozenset):
            return tuple(value)
        if isinstance(value, np.number) or _is_arithmetic(value):
            return ()
        if type(value) is staticmethod:
            return (value.__func__,)
        if type(value) is property:
            return (value.fget,)
        if isinstance(value, FunctionType):
            return self._of_function(value)
        if isinstance(value, type):
            if _is_ours(value.__module__):
                return ()
            # Constructors are not followed, so the code must have no way to call a user's.
            raise _UnknownError
        is_settings = isinstance(value, Layer | Loss | Optimizer) or is_dataclass(value)
        if is_settings and hasattr(value, "__dict__"):
            self._readers.append(lambda: (type(value), *vars(value).values()))
            return *self._of_class(type(value)), *vars(value).values()
        raise _UnknownError

    def _of_class(self, cls: type) -> Iterator[object]:
        if cls in self._classes or _is_ours(cls.__module__):
            return
        self._classes.add(cls)
        self._readers.append(vars(cls).values)
        for base in cls.__bases__:
            yield from self._of_class(base)
        for name, member in vars(cls).items():
            if name not in _NEVER_IN_A_STEP and (callable(member) or not _is_special(name)):
                yield member

    def _of_function(self, function: FunctionType) -> Iterator[object]:
        def own() -> tuple[object, ...]:
            defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
            return *defaults, *vars(function).values()

        if _is_ours(function.__globals__.get("__name__", "")):
            yield getattr(function, "__wrapped__", None)
            return
        self._readers.append(lambda: (function.__code__, *own()))
        yield from own()
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        cells.pop("__class__", None)  # for `super()`
        yield from self._of_code(function.__code__, function.__globals__, cells)

    def _of_code(
        self, code: CodeType, scope: Mapping[str, object], cells: dict[str, CellType]
    ) -> Iterator[object]:
        if any(map(_is_special, code.co_names)):
            raise _UnknownError
        loaded: object = None
        for step in dis.get_instructions(code):
            if isinstance(loaded, ModuleType) and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                loaded = self._watch(partial(getattr, loaded, step.argval, _MISSING))
                continue
            yield loaded  # a module that is used whole is refused here
            loaded = None
            if step.opname in ("IMPORT_NAME", "LOAD_BUILD_CLASS"):
                raise _UnknownError
            if step.opname == "LOAD_GLOBAL":
                built_in = vars(builtins).get(step.argval, _MISSING)
                loaded = self._watch(partial(scope.get, step.argval, built_in))
            elif step.opname == "LOAD_DEREF" and step.argval in cells:
                loaded = self._watch(partial(_contents, cells[step.argval]))
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                yield from self._of_code(inner, scope, cells)

    def _watch(self, read: Callable[[], object]) -> object:
        self._readers.append(lambda: (read(),))
        return read()


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _is_ours(module: str) -> bool:
    return module.startswith("arraynet.")


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _is_arithmetic(value: object) -> bool:
    return isinstance(value, BuiltinFunctionType) and value.__module__ == "math"
