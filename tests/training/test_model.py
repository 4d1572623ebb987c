"""The model's methods other than `fit`."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import arraynet as an
from arraynet.arrays import HOST, Place, dtype_name, to_numpy
from tests.support import assert_close, assert_same, classification, make_model, mlp, regression


def test_results_come_back_in_the_inputs_library(backend):
    x, y = classification(place=backend.place)
    model = make_model(backend)
    loss, grads = model.gradients(x, y)
    arrays = [model(x), model.predict(x), model.predict_proba(x)]
    assert [tuple(array.shape) for array in arrays] == [(40, 3), (40,), (40, 3)]
    arrays += [*grads.values(), *model.params.values(), *model.state.values()]
    assert all(Place.of(array) == backend.place for array in arrays)
    numbers = [loss, model.train_step(x, y), *model.evaluate(x, y).values()]
    assert {type(number) for number in numbers} == {float}


def test_inference_matches_the_formulas_over_many_rows_and_changes_nothing(backend):
    model = make_model(backend)
    model.train_step(*classification(place=backend.place))
    before = model.params | model.state
    p = {name: to_numpy(array) for name, array in before.items()}
    x, y = classification(2500, seed=1)
    unit = (x @ p["0.weight"] + p["0.bias"] - p["1.mean"]) / np.sqrt(p["1.var"] + 1e-5)
    logits = np.maximum(p["1.gamma"] * unit + p["1.beta"], 0) @ p["4.weight"] + p["4.bias"]
    shares = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    there = backend.place.put(x)
    assert_close(model(there), logits)
    assert_close(model.predict_proba(there), shares)
    assert_same(model.predict(there), logits.argmax(1))
    scores = {"loss": -np.log(shares[range(2500), y]), "accuracy": logits.argmax(1) == y}
    assert_close(
        model.evaluate(there, backend.place.put(y)), {k: v.mean() for k, v in scores.items()}
    )
    assert_same(model.params | model.state, before)


def test_no_rows_give_no_predictions(backend):
    x, _ = classification(place=backend.place)
    model, nothing = make_model(backend).build(x), backend.place.put(np.empty((0, 5)))
    assert model.predict(nothing).shape == (0,)
    assert model.predict_proba(nothing).shape == (0, 3)


def test_three_ways_to_write_a_loop_agree(backend):
    x, y = classification(place=backend.place)
    stepped, applied, assigned = (make_model(backend, l2=0.1).build(x) for _ in range(3))
    slots = assigned.optimizer.init(assigned.params)
    for _ in range(4):
        loss = stepped.train_step(x, y)
        same_loss, grads = applied.gradients(x, y)
        applied.apply_gradients(grads)
        params, slots = assigned.optimizer.update(
            assigned.params, assigned.gradients(x, y)[1], slots
        )
        assigned.params = params
        assert_close(same_loss, loss)
    for model in (applied, assigned):
        assert_close(model.params | model.state, stepped.params | stepped.state, 1e-8)


def test_gradients_draws_new_masks_and_moves_the_statistics_but_not_the_parameters(backend):
    x, y = classification(place=backend.place)
    model = make_model(backend).build(x)
    params = model.params
    first_loss, first = model.gradients(x, y)
    kept = {name: HOST.put(grad) for name, grad in first.items()}
    assert len({first_loss, model.gradients(x, y)[0], model.gradients(x, y)[0]}) == 3
    assert_same(first, kept)
    assert_same(model.params, params)
    assert_close(model.state["1.mean"], to_numpy(x @ params["0.weight"]).mean(0))


def test_l2_covers_weights_only_and_is_left_out_of_the_loss(backend):
    x, y = classification(place=backend.place)
    plain, penalised = (make_model(backend, l2=l2).build(x) for l2 in (0, 0.3))
    plain.params = penalised.params = params = {k: p + 0.5 for k, p in plain.params.items()}
    (loss, grads), (same_loss, more) = plain.gradients(x, y), penalised.gradients(x, y)
    assert_close(same_loss, loss)
    assert_close(more, grads | {k: grads[k] + 0.3 * params[k] for k in ("0.weight", "4.weight")})
    assert_close(penalised.evaluate(x, y), plain.evaluate(x, y))


@pytest.mark.parametrize(
    ("grads", "moves"),
    [((3, 4), (1.2, 1.6)), ((0.3, 0.4), (0.3, 0.4)), ((0, 0), (0, 0)), ((3e30, 4e30), (1.2, 1.6))],
)
def test_clipping_scales_by_the_joint_norm(backend, grads, moves):
    settings = {"loss": an.MeanSquaredError(), "optimizer": an.SGD(1), "clip_norm": 2}
    model = make_model(backend, an.Dense(1), **settings).build(backend.place.put([[1]], "float32"))
    model.params = {"weight": [[0]], "bias": [0]}
    model.apply_gradients({"weight": [[grads[0]]], "bias": [grads[1]]})
    assert_close(model.params, {"weight": [[-moves[0]]], "bias": [-moves[1]]}, 1e-6)


def test_clipping_takes_in_l2(backend):
    x, y = classification(place=backend.place)
    clipped = make_model(backend, optimizer=an.SGD(1), l2=5, clip_norm=0.5)
    free = make_model(backend, l2=5)
    grads = free.gradients(x, y)[1]
    norm = float(np.sqrt(sum(np.sum(to_numpy(grad) ** 2) for grad in grads.values())))
    clipped.fit(x, y, epochs=1, shuffle=False)
    assert_close(clipped.params, {k: p - grads[k] * 0.5 / norm for k, p in free.params.items()})


@pytest.mark.parametrize(
    ("replacement", "move"),
    [
        (an.Momentum(0.5, 0.25), 0.5 + 0.25),
        (an.Momentum(0.5, 0.5, average=True), 0.25),
        (an.AdaGrad(0.5, 1), 0.25),
    ],
    ids=repr,
)
def test_a_new_optimizer_keeps_the_slots_only_if_just_its_numbers_differ(
    backend, replacement, move
):
    model = make_model(backend, an.Dense(2, bias=False), optimizer=an.Momentum(1.0))
    grads = {"weight": [[1.0, 1.0]]}
    model.build(backend.place.put([[1.0]])).apply_gradients(grads)
    before, model.optimizer = model.params["weight"], replacement
    model.apply_gradients(grads)
    assert model.optimizer == replacement
    assert_close(model.params["weight"], before - move)


def test_replacing_the_optimizer_with_its_equal_changes_nothing(backend):
    x, y = classification(place=backend.place)
    kept, swapped = make_model(backend), make_model(backend)
    for _ in range(3):
        swapped.optimizer = replace(swapped.optimizer)
        assert kept.train_step(x, y) == swapped.train_step(x, y)
    assert_same(swapped.params, kept.params)


@pytest.mark.parametrize("group", ["params", "state"])
def test_arrays_go_in_and_out_as_copies(backend, group):
    x, y = classification(place=backend.place)
    model = make_model(backend).build(x)
    read = getattr(model, group)
    values = {name: HOST.put(array) for name, array in read.items()}
    with pytest.raises(TypeError):
        read["1.mean"] = 0
    given = {name: backend.place.put(array) for name, array in values.items()}
    setattr(model, group, given)
    for array in itertools.chain(given.values(), getattr(model, group).values()):
        if backend.place == HOST and not array.flags.writeable:
            continue
        array += 1
    assert_same(getattr(model, group), values)
    model.train_step(x, y)
    assert_same(read, values)
    assert backend.place != HOST or not any(array.flags.writeable for array in read.values())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda p: {k: a for k, a in p.items() if k != "4.bias"}, r"missing \['4.bias'\]"),
        (lambda p: p | {"5.bias": [0]}, r"unknown \['5.bias'\]"),
        (lambda p: p | {"4.bias": [0]}, r"'4.bias'\] has shape \(1,\), not \(3,\)"),
        (lambda p: p | {"4.bias": [0, np.nan, 0]}, r"'4.bias'\] has nan"),
    ],
)
def test_bad_parameters_and_gradients_are_refused_whole(backend, change, words):
    model = make_model(backend).build(classification(place=backend.place)[0])
    before = model.params
    bad = change({name: array + 1 for name, array in before.items()})
    with pytest.raises(ValueError, match=words):
        model.params = bad
    with pytest.raises(ValueError, match=words):
        model.apply_gradients(bad)
    assert_same(model.params, before)


@pytest.mark.parametrize(
    ("data", "asked", "expected"),
    [
        ("float64", None, "float64"),
        ("float32", None, "float32"),
        ("uint8", None, "float32"),
        ("int64", None, "float32"),
        ("float64", "float32", "float32"),
        ("float32", "float64", "float64"),
    ],
)
def test_dtype(backend, data, asked, expected):
    x, y = classification()
    x, y = backend.place.put(np.abs(3 * x), data), backend.place.put(y)
    model = make_model(backend, an.Dense(3), dtype=asked)
    model.fit(x, y, epochs=1)
    assert {dtype_name(array) for array in (model(x), *model.params.values())} == {expected}


def test_a_seed_is_drawn_and_can_be_reused():
    x, _ = classification()
    first, second = (make_model(seed=None).build(x) for _ in range(2))
    assert not np.array_equal(first.params["0.weight"], second.params["0.weight"])
    assert_same(make_model(seed=first.seed).build(x).params, first.params)


def test_a_model_moved_to_another_library_trains_on_as_it_would_have(backend):
    x, y = classification()
    moved, stayed = make_model(backend), make_model()
    for model in (moved, stayed):
        model.train_step(x, y)
    there = classification(place=backend.place)
    assert moved.to(there[0]) is moved
    assert_close(moved.train_step(*there), stayed.train_step(x, y))
    assert_close(moved.to(x).params, stayed.params, 1e-8)


def test_data_from_another_library_is_refused_with_the_remedy():
    xp = pytest.importorskip("array_api_strict")
    x, y = classification()
    model = make_model().build(x)
    with pytest.raises(ValueError, match=r"x is in array_api_strict.*model\.to\(x\)"):
        model.predict(xp.asarray(x))
    with pytest.raises(ValueError, match=r"y is in array_api_strict.*x is in numpy"):
        model.train_step(x, xp.asarray(y))


def test_summary():
    model = make_model(None, an.Sequential(an.Flatten(), mlp())).build(np.zeros((1, 20, 10)))
    lines = [" ".join(line.split()) for line in model.summary().splitlines()]
    assert lines[:3] == [
        "layer output parameters",
        "0 Flatten() (200,) 0",
        "1.0 Dense(8) (8,) 1,608",
    ]
    assert lines[-1] == f"total {1608 + 16 + 27:,}"


@pytest.mark.parametrize(
    "use",
    [
        lambda m, x, y: m(x),
        lambda m, x, y: m.predict(x),
        lambda m, x, y: m.evaluate(x, y),
        lambda m, x, y: m.params,
        lambda m, x, y: m.summary(),
        lambda m, x, y: m.apply_gradients({}),
    ],
)
def test_an_unbuilt_model_says_what_to_call(use):
    with pytest.raises(ValueError, match="Call fit or build"):
        use(make_model(), *classification())


@pytest.mark.parametrize(
    ("setting", "value", "error"),
    [
        ("l2", -1, ValueError),
        ("clip_norm", 0, ValueError),
        ("seed", -1, ValueError),
        ("seed", 2**63, ValueError),
        ("dtype", "float16", ValueError),
        ("compile", "yes", ValueError),
        ("loss", an.MeanSquaredError, TypeError),
        ("optimizer", "adam", TypeError),
    ],
)
def test_bad_settings_are_refused(setting, value, error):
    with pytest.raises(error, match=setting):
        make_model(**{setting: value})


def test_a_regressor_finds_the_least_squares_solution(backend):
    x, y = regression()
    y = y + 3 + np.random.default_rng(0).normal(size=40)
    model = make_model(backend, an.Dense(1), loss=an.MeanSquaredError(), optimizer=an.SGD(0.3))
    model.fit(backend.place.put(x), backend.place.put(y), epochs=60)
    *weight, bias = np.linalg.lstsq(np.c_[x, np.ones(40)], y)[0]
    assert_close(model.params, {"weight": np.c_[weight], "bias": [bias]}, 1e-6)
