"""Layers, losses, optimizers, schedules and initializers as JSON values, and back.

Each is stored as its class's name and its constructor's arguments, so that a loaded setting passes
the same checks as a typed one. A name is only ever looked up in a table of classes.
"""

import inspect
import json
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from arraynet import initializers, layers, losses, objectives, optimizers, schedules

_KINDS = (
    layers.Layer,
    losses.Loss,
    optimizers.Optimizer,
    schedules.Schedule,
    initializers.Initializer,
)
_ATTRIBUTES = {"init": "initializer"}  # a layer's method has the argument's name
_DEEPEST = 100
_MOST_OBJECTS = 20_000


class MissingClassError(ValueError):
    """A description names a class that is not at hand."""


def built_in_classes() -> Mapping[str, type]:
    """The package's own public layers, losses and so on."""
    found: dict[str, type] = {}
    pending: list[type] = [*_KINDS, objectives.BatchObjective]
    while pending:
        cls = pending.pop()
        pending += cls.__subclasses__()
        if _is_built_in(cls) and not (inspect.isabstract(cls) or cls.__name__.startswith("_")):
            found[cls.__name__] = cls
    return found


def _is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("arraynet.")


def by_name(classes: Iterable[type]) -> dict[str, type]:
    table: dict[str, type] = {}
    for cls in classes:
        if not isinstance(cls, type):
            raise TypeError(f"classes must hold classes, such as [MyLayer], not {cls!r}")
        if table.setdefault(cls.__name__, cls) is not cls:
            raise ValueError(f"two different classes are named {cls.__name__}. Rename one.")
    return table


def encode(value: Any) -> Any:
    """`value` in JSON's terms. It is rebuilt at once: a fault found on loading is too late."""
    own: list[type] = []
    encoded = _encode(value, "the model", own, 0)
    classes = by_name(own)
    try:
        again = _encode(decode(encoded, classes), "the model", [], 0)
    except (ValueError, TypeError) as error:
        raise ValueError(f"the model cannot be saved, as it would not load: {error}") from error
    if json.dumps(again) != json.dumps(encoded):
        raise ValueError(
            f"the model cannot be saved, as it would load with other settings. Each of "
            f"{sorted(classes)} must keep its constructor's arguments unchanged."
        )
    return encoded


def _encode(value: Any, owner: str, own: list[type], depth: int) -> Any:
    def inner(item: Any, name: str = owner) -> Any:
        return _encode(item, name, own, depth + 1)

    _check_depth(depth)
    value = value.item() if isinstance(value, np.generic) else value
    cls = type(value)
    if value is None or cls in (bool, int, float, str):
        return value
    if cls is tuple:
        return [inner(item) for item in value]
    if cls is list:
        return {"list": [inner(item) for item in value]}
    if cls is dict and all(type(key) is str for key in value):
        return {"dict": {key: inner(item) for key, item in value.items()}}
    if not (issubclass(cls, _KINDS) or is_dataclass(cls)):
        raise ValueError(
            f"{owner} cannot be saved: it is {reprlib.repr(value)}. Settings may be numbers, "
            "strings, None, layers and other dataclasses, or tuples, lists and dicts of these."
        )
    # The two keys keep a user's GELU from ever being taken for the built-in one.
    built_in = _is_built_in(cls)
    own += [] if built_in else [cls]
    arguments = {k: inner(v, f"{cls.__name__}'s {k}") for k, v in _arguments(value).items()}
    return {"class" if built_in else "user_class": cls.__name__, "arguments": arguments}


def _arguments(value: Any) -> dict[str, Any]:
    arguments = {}
    for name in inspect.signature(type(value)).parameters:
        attribute = _ATTRIBUTES.get(name, name)
        if not hasattr(value, attribute):
            raise ValueError(
                f"{type(value).__name__} cannot be saved: it must keep its constructor's argument "
                f"{name} as the attribute {attribute}, as a dataclass would"
            )
        arguments[name] = getattr(value, attribute)
    return arguments


def decode(encoded: Any, classes: Mapping[str, type]) -> Any:
    """The value that `encode` was given, where `classes` are the user's own."""
    objects, tables = 0, {"class": built_in_classes(), "user_class": classes}

    def value(item: Any, depth: int) -> Any:
        nonlocal objects
        _check_depth(depth)
        match item:
            case None | bool() | int() | float() | str():
                return item
            case list():
                return tuple(value(part, depth + 1) for part in item)
            case {"list": list(parts)}:
                return [value(part, depth + 1) for part in parts]
            case {"dict": dict(parts)}:
                return {key: value(part, depth + 1) for key, part in parts.items()}
            case {"arguments": dict(parts)}:
                if (objects := objects + 1) > _MOST_OBJECTS:
                    raise ValueError(f"it has more than {_MOST_OBJECTS:,} layers and other parts")
                cls = _find_class(item, tables)
                return _construct(cls, {key: value(part, depth + 1) for key, part in parts.items()})
        raise ValueError(f"{reprlib.repr(item)} is not a setting")

    return value(encoded, 0)


def _find_class(item: dict[str, Any], tables: Mapping[str, Mapping[str, type]]) -> type:
    key = "class" if "class" in item else "user_class"
    if not isinstance(name := item.get(key), str):
        raise ValueError(f"{reprlib.repr(item)} names no class")
    if found := tables[key].get(name):
        return found
    if key == "class":
        raise MissingClassError(
            f"the class {name[:80]}, which this version of arraynet lacks. It may be from a newer "
            "one."
        )
    raise MissingClassError(
        f"the class {name[:80]}, which is not built in. Pass it: load(path, classes=[{name[:80]}])."
    )


def _construct(cls: type, arguments: dict[str, Any]) -> Any:
    signature = inspect.signature(cls)
    if unknown := arguments.keys() - signature.parameters.keys():
        raise ValueError(f"{cls.__name__} has no setting {reprlib.repr(min(unknown))}")
    # This puts back the star of an argument such as Sequential's `*layers`.
    bound = signature.bind_partial()
    bound.arguments.update(arguments)
    return cls(*bound.args, **bound.kwargs)


def _check_depth(depth: int) -> None:
    if depth > _DEEPEST:
        raise ValueError(f"the model's settings are nested more than {_DEEPEST} deep")
