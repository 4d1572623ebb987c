import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import arraynet as an
from arraynet.training import sparse as blocks
from tests.support import assert_close, assert_same, classification, make_model

sparse = pytest.importorskip("scipy.sparse")


@pytest.fixture
def data():
    x, y = classification(rows=53)
    return np.where(x > 0.3, x, 0), y


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("elements", [20, 160], ids=["under a batch", "several batches"])
def test_training_in_blocks_equals_the_dense_run(data, elements, compile, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_ELEMENTS", elements)
    (x, y), results = data, []
    for given in (x, sparse.csr_array(x)):
        optimizer = an.Momentum(an.InverseTimeDecay(0.05, 0.5, unit="step"))
        model = make_model(optimizer=optimizer, compile=compile)
        history = model.fit(
            given, y, epochs=2, batch_size=8, sample_weight=1 + y, validation=(given, y)
        )
        scores = {name: np.array(values) for name, values in history.items()}
        results.append({**model.params, **model.state, **scores, "output": model(given)})
    assert_close(*results, tolerance=1e-12)


@pytest.mark.parametrize("kind", ["csc_matrix", "coo_array", "lil_array", "dok_matrix"])
@pytest.mark.parametrize("dtype", ["float32", "int64", "bool"])
def test_every_method_takes_every_format(data, kind, dtype):
    x, y, results = (3 * data[0]).astype(dtype), data[1], []
    for given in (x, getattr(sparse, kind)(x)):
        model = make_model(net=an.Sequential(an.Standardize(), an.Dense(3))).build(given)
        loss = model.train_step(given, y)
        results.append({"step": loss, **model.evaluate(given, y), "y": model.predict(given)})
    assert_same(*results)


def test_a_stream_of_sparse_batches_equals_a_dense_one(data):
    x, y = data
    dense = [(x[i : i + 13], y[i : i + 13]) for i in range(0, len(x), 13)]
    expected, model = make_model(), make_model()
    expected.fit(dense, epochs=1)
    model.fit([(sparse.csr_array(rows), labels) for rows, labels in dense], epochs=1)
    assert_same(model.params, expected.params)


def test_a_wide_matrix_is_never_dense_as_a_whole():
    x = sparse.random_array((2000, 20_000), density=1e-4, dtype=np.float32, rng=0)
    model = make_model(net=an.Dense(2))
    tracemalloc.start()
    try:
        model.fit(x, np.arange(2000) % 2, epochs=1, batch_size=50)
        assert model.predict(x).shape == (2000,)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2000 * 20_000 * 4 / 5


def test_bad_matrices_are_refused(data):
    x, y = data
    with pytest.raises(ValueError, match="real numbers"):
        make_model().fit(sparse.csr_array(x * 1j), y, epochs=1)
    with pytest.raises(ValueError, match="needs a row for each sample"):
        make_model().fit(sparse.coo_array(x[:, 0]), y, epochs=1)
    x[41, 2] = np.nan
    with pytest.raises(ValueError, match="nan at row 41, column 2"):
        make_model().fit(sparse.csc_array(x), y, epochs=1)


def test_dense_data_does_not_import_scipy():
    code = (
        "import sys, arraynet as an; "
        "an.Model(an.Dense(1), loss=an.MeanSquaredError(), optimizer=an.SGD(), compile=False)"
        ".fit([[1.0]], [1.0], epochs=1); "
        "assert 'scipy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
