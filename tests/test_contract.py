"""What every layer and loss must do. A new one needs one line in `LAYERS` or `LOSSES`."""

import dataclasses
import inspect
import pickle
from typing import NamedTuple

import numpy as np
import pytest

import arraynet as an
from arraynet.arrays import HOST, Place, dtype_name
from tests.support import assert_close, assert_same, make_model

ROWS = 5


def gaussian(rng, shape):
    return rng.normal(size=shape)


def labels(rng, shape):
    return rng.integers(3, size=shape)


def bits(rng, shape):
    return rng.integers(2, size=shape).astype(float)


def distributions(rng, shape):
    return rng.dirichlet(np.ones(shape[-1]), size=shape[:-1])


class LayerCase(NamedTuple):
    layer: an.Layer
    shape: tuple = (4,)
    """Of one input sample."""
    draw: object = gaussian
    first: bool = False
    """Whether the layer must be the first in its net."""


class LossCase(NamedTuple):
    loss: an.Loss
    output_shape: tuple
    target_shape: tuple
    draw: object


LAYERS = [
    LayerCase(an.Dense(3)),
    LayerCase(an.Dense(3, bias=False), (2, 4)),
    LayerCase(an.ReLU()),
    LayerCase(an.LeakyReLU(0.2)),
    LayerCase(an.Sigmoid()),
    LayerCase(an.Tanh()),
    LayerCase(an.Softmax(), (2, 3)),
    LayerCase(an.Flatten(), (2, 3)),
    LayerCase(an.BatchNorm()),
    LayerCase(an.BatchNorm(), (2, 2, 3)),
    LayerCase(an.Dropout(0.4), (2, 3)),
    LayerCase(an.Standardize(), first=True),
    LayerCase(an.Sequential(an.Dense(3), an.Sequential(an.BatchNorm(), an.Dropout(0.3)))),
    LayerCase(an.Conv2D(3, 3, padding="same"), (4, 3, 2)),
    LayerCase(an.Conv2D(2, (3, 2), stride=(2, 1), bias=False), (6, 3, 2)),
    LayerCase(an.MaxPool2D(2), (5, 4, 2)),
    LayerCase(an.AvgPool2D((3, 2), stride=2), (5, 4, 2)),
    LayerCase(an.GlobalAvgPool2D(), (2, 3, 2)),
    LayerCase(an.LayerNorm(), (2, 4)),
    LayerCase(an.Embedding(4, 2), (3,), labels, first=True),
    LayerCase(an.GELU()),
    LayerCase(an.SiLU()),
    LayerCase(an.Residual(an.Dense(4), an.Tanh())),
]

LOSSES = [
    LossCase(an.SoftmaxCrossEntropy(), (3,), (), labels),
    LossCase(an.SoftmaxCrossEntropy(label_smoothing=0.1), (3,), (3,), distributions),
    LossCase(an.BinaryCrossEntropy(), (1,), (1,), bits),
    LossCase(an.BinaryCrossEntropy(label_smoothing=0.1), (3,), (3,), bits),
    LossCase(an.MeanSquaredError(), (2, 3), (2, 3), gaussian),
    LossCase(an.PoissonDeviance(), (2,), (2,), bits),
    LossCase(an.BatchObjective(an.SoftmaxCrossEntropy(), scale=0.5), (3,), (), labels),
]

every_layer = pytest.mark.parametrize("case", LAYERS, ids=lambda c: f"{c.layer}{c.shape}")
every_loss = pytest.mark.parametrize("case", LOSSES, ids=lambda c: f"{c.loss}{c.output_shape}")
every_dtype = pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-12)]
)


def test_every_public_layer_and_loss_is_listed():
    public = [getattr(an, name) for name in an.__all__]
    classes = {c for c in public if inspect.isclass(c) and issubclass(c, an.Layer | an.Loss)}
    listed = {type(case[0]) for case in LAYERS + LOSSES}
    assert {c for c in classes if not inspect.isabstract(c)} == listed


@pytest.mark.parametrize("part", [case[0] for case in LAYERS + LOSSES], ids=repr)
def test_it_is_a_frozen_value(part):
    copy = pickle.loads(pickle.dumps(part))
    assert copy == part
    assert hash(copy) == hash(part)
    assert eval(repr(part), {name: getattr(an, name) for name in an.__all__}) == part
    for field in dataclasses.fields(part):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(part, field.name, None)


def locked(array, place=HOST, dtype="float64"):
    """A copy at `place`, read-only if the library has such a thing."""
    array = place.put(array, dtype if array.dtype.kind == "f" else None)
    if place == HOST:
        array.flags.writeable = False
    return array


def differences(function, array, step=1e-6):
    """The gradient of a function of one NumPy array, an element at a time."""
    moves = step * np.eye(array.size).reshape(-1, *array.shape)
    rises = [function(array + move) - function(array - move) for move in moves]
    return np.reshape(rises, array.shape) / (2 * step)


def context(place=HOST, dtype="float64", training=True):
    return an.Context.start(place, dtype, training=training, seed=3, step=2)


def layer_arrays(case):
    """Parameters and state moved off their plain starting values, an input and an upstream."""
    rng = np.random.default_rng(0)
    params, state, shape = case.layer.init(case.shape, context())
    params, state = (
        {name: array + rng.uniform(0.1, 0.5, array.shape) for name, array in arrays.items()}
        for arrays in (params, state)
    )
    batch = {"x": case.draw(rng, (ROWS, *case.shape)), "dy": gaussian(rng, (ROWS, *shape))}
    return params, state, batch


def both_passes(case, place=HOST, dtype="float64", training=True):
    """Everything the layer returns, after a check that it left its arguments alone."""
    originals = layer_arrays(case)
    given = [{name: locked(a, place, dtype) for name, a in group.items()} for group in originals]
    params, state, batch = given
    with place.active():
        ctx = context(place, dtype, training)
        y, saved, new_state = case.layer.forward(params, state, batch["x"], ctx)
        dx, grads = case.layer.backward(params, saved, batch["dy"], ctx)
    for group, original in zip(given, originals, strict=True):
        assert_same(group, {name: locked(a, HOST, dtype) for name, a in original.items()})
    assert y.shape == batch["dy"].shape
    assert grads.keys() == params.keys()
    assert new_state.keys() == state.keys()
    if not training:
        assert_same(new_state, state)
    results = {"y": y, **grads, **{f"state/{name}": a for name, a in new_state.items()}}
    return results | ({"x": dx} if "float" in dtype_name(batch["x"]) else {})


@every_layer
@pytest.mark.parametrize("training", [True, False], ids=["training", "inference"])
def test_layer_gradients_match_finite_differences(case, training):
    params, state, batch = layer_arrays(case)
    results, point = both_passes(case, training=training), params | {"x": batch["x"]}

    def value(point):
        own = {name: point[name] for name in params}
        y = case.layer.forward(own, state, point["x"], context(training=training))[0]
        return np.sum(y * batch["dy"])

    for name in point.keys() & results.keys():
        expected = differences(lambda a, name=name: value(point | {name: a}), point[name])
        assert_close({name: results[name]}, {name: expected}, 1e-7)


@every_layer
@every_dtype
def test_layer_is_the_same_in_every_library(case, place, dtype, tolerance):
    for training in (True, False):
        results = both_passes(case, place, dtype, training)
        assert_close(results, both_passes(case, training=training), tolerance)
        assert all(Place.of(array) == place for array in results.values())
        assert {dtype_name(array) for array in results.values()} == {dtype}


def assert_model_matches_numpy(backend, net, loss, x, y):
    model, reference = (make_model(b, net, loss=loss, dtype="float64") for b in (backend, None))
    there = [locked(array, backend.place) for array in (x, y)]
    value, grads = model.build(there[0]).gradients(*there)
    expected_value, expected_grads = reference.build(x).gradients(x, y)
    assert_close(value, expected_value)
    assert_close(grads, expected_grads)
    assert_close(model.state, reference.state)
    assert_close(model.evaluate(*there), reference.evaluate(x, y))
    assert_same(there[0], x)
    assert_same(there[1], y)
    if not backend.compile:  # the check never compiles
        report = an.check_gradients(model, *there)
        assert report.ok, report


@every_layer
def test_layer_trains_the_same_on_every_backend(case, backend):
    rng = np.random.default_rng(0)
    # The gradient of a layer in front shows that of this layer's input.
    front = [] if case.first else [an.Dense(case.shape[-1])]
    net = an.Sequential(*front, case.layer, an.Flatten(), an.Dense(2))
    x, y = case.draw(rng, (ROWS, *case.shape)), gaussian(rng, (ROWS, 2))
    assert_model_matches_numpy(backend, net, an.MeanSquaredError(), x, y)


def loss_arrays(case):
    rng = np.random.default_rng(0)
    output = 2 * gaussian(rng, (ROWS, *case.output_shape))
    return output, case.draw(rng, (ROWS, *case.target_shape)), gaussian(rng, ROWS)


@every_loss
@every_dtype
def test_loss_gradient_matches_finite_differences(case, place, dtype, tolerance):
    output, target, upstream = originals = loss_arrays(case)
    given = [locked(array, place, dtype) for array in originals]
    with place.active():
        rows, saved = case.loss.forward(given[0], given[1], place.xp)
        d_output = case.loss.backward(saved, given[2], place.xp)
    expected = differences(lambda a: case.loss.forward(a, target, np)[0] @ upstream, output)
    assert_close(d_output, expected, max(tolerance, 1e-7))
    assert_close(rows, case.loss.forward(output, target, np)[0], tolerance)
    for result in (rows, d_output):
        assert (Place.of(result), dtype_name(result)) == (place, dtype)
    for array, original in zip(given, originals, strict=True):
        assert_same(array, locked(original, HOST, dtype))


@every_loss
def test_loss_trains_the_same_on_every_backend(case, backend):
    x, y, _ = loss_arrays(case)
    assert_model_matches_numpy(backend, an.Sequential(an.Dense(x.shape[-1])), case.loss, x, y)
