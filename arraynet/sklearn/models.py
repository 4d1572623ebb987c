"""Starting an estimator's model, and carrying it on under changed parameters."""

import numpy as np

from arraynet.arrays import Array
from arraynet.initializers import GlorotUniform
from arraynet.layers import BatchNorm, Dense, Layer
from arraynet.sklearn.coefficients import assign, dense_layers
from arraynet.training.assignment import shares_slots
from arraynet.training.model import Model
from arraynet.training.step import Recipe
from arraynet.training.variables import COUNTERS, Variables


def started(recipe: Recipe, initializer: GlorotUniform, x: Array, seed: int) -> Model:
    """A built model, whose biases are drawn from the same range as their weights."""
    model = Model(recipe.net, loss=recipe.loss, optimizer=recipe.optimizer, l2=recipe.l2, seed=seed)
    params, random, biases = model.build(x[:1, :]).params, np.random.default_rng(seed), {}
    for path in dense_layers(model):
        shape = tuple(params[f"{path}.weight"].shape)
        biases[f"{path}.bias"] = random.uniform(-1, 1, shape[1]) * initializer.limit(shape)
    assign(model, biases)
    return model


def continued(model: Model, recipe: Recipe, *, keep_slots: bool) -> Model:
    """A model that follows `recipe` from what this one has learnt."""
    snapshot = model.snapshot()
    if keep_slots and snapshot.recipe == recipe:
        return model
    assert snapshot.built
    schema, variables = snapshot.built
    variables = _moved(variables, model.net, recipe.net)
    if not (keep_slots and shares_slots(model.optimizer, recipe.optimizer)):
        with schema.place.active():
            variables = variables._replace(slots=recipe.optimizer.init(variables.params))
    return Model.from_snapshot(snapshot._replace(recipe=recipe, built=(schema, variables)))


def dtype_of(model: Model) -> str:
    built = model.snapshot().built
    assert built
    return built[0].dtype


def _moved(variables: Variables, old: Layer, new: Layer) -> Variables:
    """Renumber the arrays, since dropout or an activation may have come or gone between them."""
    before, after = _learning_layers(old), _learning_layers(new)
    if list(before.values()) != list(after.values()):
        raise ValueError(
            f"warm_start and partial_fit go on with the layers {', '.join(before.values())}, but "
            f"the parameters and y call for {', '.join(after.values())}. To start again, call "
            "fit with warm_start=False."
        )
    paths = dict(zip(before, after, strict=True))

    def renumbered(key: str) -> str:
        group, _, name = key.partition("/")
        path, _, rest = name.partition(".")
        return key if key in COUNTERS else f"{group}/{paths[path]}.{rest}"

    return Variables.from_flat({renumbered(key): value for key, value in variables.flat().items()})


def _learning_layers(net: Layer) -> dict[str, str]:
    return {
        path: f"Dense({layer.units})" if isinstance(layer, Dense) else "BatchNorm()"
        for path, layer in net.leaves()
        if isinstance(layer, Dense | BatchNorm)
    }
