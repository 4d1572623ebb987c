"""Creating a model's variables from its first data."""

from collections.abc import Iterable

from arraynet.arrays import HOST, Array, Place, dtype_name, row_chunks
from arraynet.layers import Context, Standardize
from arraynet.layers.base import join_path
from arraynet.random import Purpose
from arraynet.training.ranks import Ranks
from arraynet.training.schema import Schema
from arraynet.training.step import Recipe
from arraynet.training.variables import Variables


def initialize(recipe: Recipe, x: Array, dtype: str | None, seed: int) -> tuple[Schema, Variables]:
    place, shape = Place.of(x), tuple(x.shape[1:])
    dtype = dtype or ("float64" if dtype_name(x) == "float64" else "float32")
    require_dtype(place, dtype)
    # Weights are drawn on the host in float64, so that they are the same bits everywhere.
    ctx = Context.start(HOST, "float64", seed=seed, purpose=Purpose.WEIGHTS)
    params, state, output_shape = recipe.net.init(shape, ctx)

    def placed(array: Array) -> Array:
        return place.put(array, dtype if "float" in dtype_name(array) else None)

    params = {name: place.put(array, dtype) for name, array in params.items()}
    state = {name: placed(array) for name, array in state.items()}
    with place.active():
        variables = Variables(params, state, recipe.optimizer.init(params), seed, passes=0)
    return Schema(place, dtype, shape, tuple(output_shape)), variables


def require_dtype(place: Place, dtype: str) -> None:
    if not place.has_dtype(dtype):
        hint = ', or set JAX\'s "jax_enable_x64"' if place.library == "jax" else ""
        raise ValueError(f'{place} has no {dtype}. Use a model with dtype="float32"{hint}.')


def standardizer(recipe: Recipe) -> tuple[str, Standardize] | None:
    """The net's Standardize layer and its position, if it has one."""
    path, first = next(recipe.net.leaves(), ("", None))
    return (path, first) if isinstance(first, Standardize) else None


def standardized(
    recipe: Recipe, schema: Schema, variables: Variables, inputs: Iterable[Array], ranks: Ranks
) -> Variables:
    """The variables with any Standardize layer fitted to `inputs`, which are otherwise not read."""
    if not (found := standardizer(recipe)):
        return variables
    path, layer = found
    chunks = (x[rows, ...] for x in inputs for rows in row_chunks(x))
    measured = layer.measure(chunks, schema.dtype, ranks.gather)
    state = {join_path(path, name): schema.place.put(value) for name, value in measured.items()}
    return variables._replace(state=variables.state | state)
