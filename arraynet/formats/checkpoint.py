"""A whole model in one file, which holds data and never code."""

import json
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import fields
from math import prod
from typing import Any

from arraynet.arrays import HOST, Array, Arrays, Place, to_numpy
from arraynet.formats import configuration, container
from arraynet.formats.atomic import FilePath
from arraynet.formats.container import ModelFileError
from arraynet.formats.layout import arranged
from arraynet.settings import whole_number
from arraynet.training.conversion import as_array
from arraynet.training.model import Model
from arraynet.training.schema import Schema
from arraynet.training.snapshot import Snapshot
from arraynet.training.variables import Variables

__all__ = ["ModelFileError", "contents", "load", "save"]

_MOST_AXES = 32
_MOST_FEATURES = 2**31


def save(snapshot: Snapshot, path: FilePath) -> None:
    container.write(path, *contents(snapshot))


def contents(snapshot: Snapshot) -> tuple[str, Arrays]:
    """A file's description and arrays. It raises for a model that would not load again."""
    recipe = snapshot.recipe
    settings = {field.name: getattr(recipe, field.name) for field in fields(recipe)}
    settings |= {"seed": snapshot.seed, "dtype": snapshot.dtype, "compile": snapshot.compile}
    description = {
        "settings": configuration.encode(settings)["dict"],
        "epochs": int(snapshot.epochs),
        "built": None,
    }
    arrays: Arrays = {}
    if snapshot.built:
        schema, variables = snapshot.built
        arrays = {name: to_numpy(array) for name, array in variables.arrays().items()}
        try:
            arranged(recipe, schema.dtype, schema.input_shape, arrays)
        except ValueError as error:
            raise ValueError(f"the model cannot be saved: {error}") from error
        description["built"] = {
            "library": schema.place.library,
            "dtype": schema.dtype,
            "input_shape": [int(size) for size in schema.input_shape],
            "flat_targets": schema.flat_targets,
            "passes": int(variables.passes),
            "updates": int(variables.slots.step),
        }
    return json.dumps(description, separators=(",", ":")), arrays


def load(path: FilePath, like: Array = None, classes: Iterable[type] = ()) -> Model:
    """The model that `Model.save` wrote, ready to predict or to train on.

    Args:
        like: An array whose library and device to use. By default, NumPy.
        classes: The user's own layers, losses, optimizers, schedules and initializers.

    Raises:
        ModelFileError: If the file is truncated, damaged, foreign or newer, or needs a class.
    """
    place = HOST if like is None else Place.of(as_array(like, "like"))
    table = configuration.by_name([classes] if isinstance(classes, type) else classes)
    text, arrays = container.read(path)
    try:
        snapshot = _snapshot(json.loads(text), arrays, table, place.library)
    except configuration.MissingClassError as error:
        raise ModelFileError(f"{path} needs {error}") from None
    except RecursionError:
        raise ModelFileError(f"{path} is not a valid model: it is nested too deep") from None
    # Constructors and `init` methods, the user's among them, may fail in any way on wrong values.
    except Exception as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:500]
        raise ModelFileError(f"{path} is not a valid model: {cause}") from error
    return Model.from_snapshot(snapshot.to(place))


def _snapshot(
    description: Any, arrays: Arrays, classes: Mapping[str, type], library: str
) -> Snapshot:
    settings = configuration.decode({"dict": description["settings"]}, classes)
    _count("seed", settings["seed"])  # Model would take None, and draw another
    snapshot = Model(**settings).snapshot()._replace(epochs=_count("epochs", description["epochs"]))
    if (built := description["built"]) is None:
        if arrays:
            raise ValueError("it has arrays, but says that the model is not built")
        return snapshot
    dtype, flat_targets = built["dtype"], built["flat_targets"]
    if dtype not in ("float32", "float64") or snapshot.dtype not in (None, dtype):
        raise ValueError(f"its dtype is {reprlib.repr(dtype)}")
    if not isinstance(flat_targets, bool):
        raise ValueError(f"flat_targets is {reprlib.repr(flat_targets)}")
    shape = tuple(whole_number("an input size", size) for size in built["input_shape"])
    if not 0 < len(shape) <= _MOST_AXES or prod(shape) >= _MOST_FEATURES:
        raise ValueError(f"it claims inputs of shape {reprlib.repr(shape)}")
    arrays, output_shape = arranged(snapshot.recipe, dtype, shape, arrays)
    counters = {name: _count(name, built[name]) for name in ("passes", "updates")}
    variables = Variables.from_flat({"seed": snapshot.seed, **counters, **arrays})
    if snapshot.compile and built["library"] != library:
        # What could be compiled in one library may not be in another, and must still load.
        snapshot = snapshot._replace(compile=None)
    schema = Schema(HOST, dtype, shape, output_shape, flat_targets)
    return snapshot._replace(built=(schema, variables))


def _count(name: str, value: Any) -> int:
    if (count := whole_number(name, value, least=0)) >= 2**63:
        raise ValueError(f"{name} must be below 2**63")
    return count
