"""Neural networks written once against the Array API, and compiled for speed."""

import ast
from importlib import import_module
from pathlib import Path
from typing import Any

from arraynet import derived

# The stub lists each public name once, for type checkers and for the lazy imports here.
_HOMES = {
    alias.name: statement.module
    for statement in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    if isinstance(statement, ast.ImportFrom)
    for alias in statement.names
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if (home := _HOMES.get(name)) is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    is_module = home == __name__
    value = import_module(f"{home}.{name}") if is_module else getattr(import_module(home), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


derived.record_with(lambda place: import_module("arraynet.compiler.differentiation").Tape(place))
