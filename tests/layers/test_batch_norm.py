import numpy as np
import pytest

import arraynet as an
from arraynet.arrays import to_numpy
from tests.support import assert_close, assert_same, classification, make_model


def bare(backend, **settings):
    """BatchNorm alone, held still, so that losses and predictions show its outputs."""
    return make_model(
        backend,
        an.Sequential(an.BatchNorm(**settings)),
        loss=an.MeanSquaredError(),
        optimizer=an.SGD(0.0),
    )


def normalized(x):
    x, axes = x.astype(np.float64), tuple(range(x.ndim - 1))
    return (x - x.mean(axes)) / np.sqrt(x.var(axes) + 1e-5)


@pytest.mark.parametrize(
    "x",
    [
        np.array([[10000], [10001]]),
        np.array([[1e7, 0.1], [1e7 + 1, 0.1], [1e7 + 1, 0.1]]),
        np.full((1000, 2), 12345.678),
        1e4 + np.random.default_rng(0).normal(size=(300_001, 2)),
        1e3 + np.random.default_rng(0).normal(size=(50, 20, 20, 2)),
        1e4 + np.random.default_rng(0).normal(size=(1, 300_001, 2)),
    ],
    ids=["two rows", "last digit", "constant", "many rows", "images", "one long sequence"],
)
def test_float32_statistics_survive_offsets_constants_and_many_rows(backend, x):
    x = x.astype(np.float32)
    model, put = bare(backend), backend.place.put
    assert model.gradients(put(x), put(normalized(x), "float32"))[0] < 1e-8
    rows = x.reshape(-1, x.shape[-1]).astype(np.float64)
    assert_close(model.state["0.mean"], rows.mean(0), 2e-7)
    assert_close(model.state["0.var"], rows.var(0, ddof=1), 1e-4)


def test_running_statistics_are_a_plain_mean_and_then_an_exponential_one(backend):
    model, mean, var = bare(backend, decay=0.7), 0, 1
    batches = np.random.default_rng(0).normal(3, 2, size=(6, 8, 2))
    for rate, x in zip([1, 1 / 2, 1 / 3, 0.3, 0.3, 0.3], batches, strict=True):
        model.train_step(backend.place.put(x), backend.place.put(x))
        mean += rate * (x.mean(0) - mean)
        var += rate * (x.var(0, ddof=1) - var)
        assert_close(model.state, {"0.mean": mean, "0.var": var})
    assert_close(model(backend.place.put(x)), (x - mean) / np.sqrt(var + 1e-5))


def test_inference_agrees_with_training_after_five_steps_at_mean_100(backend):
    x = np.random.default_rng(0).normal(100, 1, size=(1000, 2)).astype(np.float32)
    model, there = bare(backend), backend.place.put(x)
    model.fit(there, there, epochs=1, batch_size=200)
    assert_close(model.predict(there), normalized(x), 0.01)


@pytest.mark.parametrize(
    ("rows", "batch_size", "batches"),
    [
        (33, 32, [33]),
        (33, 2, [2] * 15 + [3]),
        (47, 32, [47]),
        (48, 32, [32, 16]),
        (5, 32, [5]),
    ],
)
def test_a_small_last_batch_joins_the_one_before(backend, rows, batch_size, batches):
    x, y = classification(rows, place=backend.place)
    fitted, stepped, streamed = (make_model(backend, optimizer=an.SGD(0.1)) for _ in range(3))
    fitted.fit(x, y, epochs=1, batch_size=batch_size, shuffle=False)
    for size, end in zip(batches, np.cumsum(batches).tolist(), strict=True):
        stepped.train_step(x[end - size : end, :], y[end - size : end])
    assert_close(fitted.params, stepped.params)
    cuts = [slice(start, min(start + batch_size, rows)) for start in range(0, rows, batch_size)]
    streamed.fit([(x[cut, :], y[cut]) for cut in cuts], epochs=1)
    assert_close(streamed.params, stepped.params)


def test_a_shuffled_epoch_trains_on_all_33_rows(backend):
    x = backend.place.put(np.eye(33))
    model = bare(backend)
    model.fit(x, x, epochs=1, batch_size=32)
    assert_close(model.state["0.mean"], np.full(33, 1 / 33))


def test_a_batch_of_one_flat_row_is_refused_before_training(backend):
    x, y = classification(8, place=backend.place)
    model = make_model(backend).build(x)
    before = model.params | model.state
    for train in (
        lambda: model.fit(x, y, epochs=1, batch_size=1),
        lambda: model.fit(x[:1, :], y[:1], epochs=1),
        lambda: model.train_step(x[:1, :], y[:1]),
        lambda: model.gradients(x[:1, :], y[:1]),
    ):
        with pytest.raises(ValueError, match=r"layer 1 \(BatchNorm\).*one row"):
            train()
    assert_same(model.params | model.state, before)
    assert np.isfinite(to_numpy(model(x[:1, :]))).all()
