import numpy as np
import pytest

import arraynet as an
from arraynet.arrays import dtype_name
from tests.support import assert_close, assert_same, make_model, regression


def bare(backend=None, **settings):
    return make_model(
        backend, an.Sequential(an.Standardize()), loss=an.MeanSquaredError(), **settings
    )


def standardized(x, by=None):
    by = (x if by is None else by).astype(np.float64)
    return (x - by.mean(0)) / by.std(0)


def test_holds_the_statistics_of_the_first_training_set_only(backend):
    train, other, put = 3 * regression()[0] + 7, regression(seed=1)[0] - 50, backend.place.put
    model = bare(backend)
    model.fit(put(train), put(train), epochs=1, validation=(put(other), put(other)))
    model.fit(put(other), put(other), epochs=1)
    model.build(put(other))
    assert_close(model(put(other)), standardized(other, by=train))


def test_a_stream_gets_a_first_pass(backend):
    x = np.sort(regression(50)[0], axis=0) + 1e3
    parts = [backend.place.put(part) for part in np.split(x, [1, 8, 30])]
    model = bare(backend)
    model.fit([(part, part) for part in parts], epochs=0)
    assert_close(model(backend.place.put(x)), standardized(x))


def test_many_rows_of_bytes_are_measured_exactly():
    x = np.random.default_rng(0).integers(200, 256, size=(100_000, 2, 3), dtype=np.uint8)
    assert_close(bare().build(x)(x[:9]), standardized(x[:9], by=x), 1e-6)


@pytest.mark.parametrize("source", ["float64", "int64"])
def test_centres_timestamps_before_narrowing(backend, source):
    seconds = np.arange(20)[:, None] ** 2
    x = backend.place.put(1_700_000_001 + seconds, source)
    y = bare(backend, dtype="float32").build(x)(x)
    assert dtype_name(y) == "float32"
    assert_close(y, standardized(seconds), 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_column_with_no_real_spread_is_not_scaled(place, dtype):
    rng = np.random.default_rng(0)
    shares = rng.random((200, 100)).astype(dtype)
    shares /= shares.sum(1, keepdims=True)
    noisy_ones, tiny = np.cumsum(shares, axis=1)[:, -1], 1e-12 * rng.normal(size=200)
    assert noisy_ones.std() > 0
    x = np.stack([np.zeros(200), np.full(200, 0.1), noisy_ones, tiny], axis=1)
    state = bare().build(place.put(x, dtype)).state
    assert_same(state["0.deviation"][:3], np.ones(3))
    assert float(state["0.deviation"][3]) == pytest.approx(tiny.std(), rel=1e-5, abs=0)


def test_is_never_fitted_to_one_batch():
    x, _ = regression()
    model = bare()
    for train in (model.train_step, model.gradients):
        with pytest.raises(ValueError, match=r"model\.build\(x\)"):
            train(x[:4], x[:4])
    assert model.build(x).train_step(x[:4], standardized(x)[:4]) < 1e-20


def test_must_come_first():
    with pytest.raises(ValueError, match=r"layer 1 \(Standardize\) must be the net's first"):
        make_model(None, an.Sequential(an.Dense(3), an.Standardize()))
