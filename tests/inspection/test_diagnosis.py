"""What `diagnose` measures, against values worked out in NumPy, and how it treats its inputs."""

import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest

import arraynet as an
from tests.support import assert_close, assert_same, classification, make_model, regression


def measurements(diagnosis):
    fields = ("activation", "gradient", "parameter_gradient", "dead", "saturated")
    found = {(r.path, name): getattr(r, name) for r in diagnosis.layers for name in fields}
    found |= {name: scores.loss.value for name, scores in diagnosis.quality.by_name().items()}
    found["missed"] = diagnosis.quality.missed.value
    return {key: value for key, value in found.items() if value is not None}


def rms(x):
    return np.sqrt(np.mean(x**2))


def test_measurements_follow_their_definitions():
    x, y = regression(100)
    net = an.Sequential(an.Dense(4), an.ReLU(), an.Dense(6, init=an.Normal(2)), an.Tanh())
    model = make_model(net=an.Sequential(net, an.Dense(1)), loss=an.MeanSquaredError()).build(x)
    model.params = dict(model.params) | {"0.0.bias": np.array([-100.0, 0, 0, 0])}
    p = model.params
    hidden = np.maximum(x @ p["0.0.weight"] + p["0.0.bias"], 0)
    squashed = np.tanh(hidden @ p["0.2.weight"])
    d_output = 2 * (squashed @ p["1.weight"] - y[:, None])
    d_squashed = d_output @ p["1.weight"].T
    grads = model.gradients(x, y)[1]

    diagnosis = an.diagnose(model, x, y)

    assert [report.path for report in diagnosis.layers] == ["0.0", "0.1", "0.2", "0.3", "1"]
    first, relu, _, tanh, _ = diagnosis.layers
    assert_close(relu.activation, rms(hidden))
    assert_close(tanh.gradient, rms(np.linalg.norm(d_squashed, axis=1)))
    assert_close(first.parameter_gradient, rms(np.append(grads["0.0.weight"], grads["0.0.bias"])))
    assert (relu.dead, relu.saturated, tanh.dead) == (0.25, None, None)
    assert_close(tanh.saturated, np.mean(1 - squashed**2 < 0.05))
    assert 0.1 < tanh.saturated < 0.9
    assert_close(diagnosis.quality.training.loss.value, model.evaluate(x, y)["loss"])
    assert_close(diagnosis.quality.constant.loss.value, y.var())


@pytest.mark.parametrize(
    ("loss", "outputs"), [(an.SoftmaxCrossEntropy, 2), (an.BinaryCrossEntropy, 1)]
)
def test_the_constant_answers_with_the_class_shares(loss, outputs):
    x, y = classification(40)[0], np.arange(40) < 10
    model = make_model(net=an.Dense(outputs), loss=loss())
    constant = an.diagnose(model, x, y).quality.constant
    assert constant.error.value == 0.25
    assert_close(constant.loss.value, -0.25 * np.log(0.25) - 0.75 * np.log(0.75), 1e-8)


def test_the_constant_for_counts_is_their_mean_rate():
    x, y = classification()[0], np.arange(1.0, 41.0)
    model = make_model(net=an.Dense(1), loss=an.PoissonDeviance())
    constant = an.diagnose(model, x, y).quality.constant
    assert_close(constant.loss.value, 2 * np.mean(y * np.log(y / y.mean())))


def test_every_backend_gives_the_same_diagnosis(backend):
    def diagnosis(model, **where):
        x, y = classification(**where)
        return an.diagnose(model, x, y, validation=(x, y))

    model = make_model()
    model.fit(*classification(), epochs=1)
    expected = diagnosis(model)
    moved = an.Model.from_snapshot(
        model.snapshot().to(backend.place)._replace(compile=backend.compile)
    )
    found = diagnosis(moved, place=backend.place)
    assert_close(measurements(found), measurements(expected))
    assert found.faults == expected.faults


def test_the_model_trains_on_as_if_nothing_had_happened():
    x, y = classification()
    examined, control = make_model(), make_model()
    an.diagnose(examined, x, y)
    assert examined.snapshot().built is None
    for _ in range(2):
        examined.fit(x, y, epochs=1)
        an.diagnose(examined, x, y, validation=(x, y))
        control.fit(x, y, epochs=1)
    assert_same(examined.params, control.params)
    assert_same(examined.state, control.state)


def test_a_huge_data_set_is_sampled():
    rows = 10**10
    x, y = np.broadcast_to(np.float32([1, 2, 3]), (rows, 3)), np.broadcast_to(1, rows)
    tracemalloc.start()
    try:
        diagnosis = an.diagnose(make_model(), x, y, validation=(x, y))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert diagnosis.quality.training.rows == 4096
    assert peak < 50e6


def test_the_sample_covers_sorted_rows():
    x, y = np.ones((30_000, 2)), np.arange(30_000) // 10_000
    assert an.diagnose(make_model(), x, y).quality.constant.error.value > 0.64


@dataclass(frozen=True)
class Swish(an.Layer):
    def forward(self, params, state, x, ctx):
        gate = 1 / (1 + ctx.xp.exp(-x))
        return x * gate, gate * (1 + x * (1 - gate)), state

    def backward(self, params, slope, dy, ctx):
        return dy * slope, {}


@dataclass(frozen=True)
class Clamp(an.Layer):
    low: float
    high: float

    def forward(self, params, state, x, ctx):
        y = ctx.xp.clip(x, self.low, self.high)
        return y, y == x, state

    def backward(self, params, inside, dy, ctx):
        return dy * inside, {}


@pytest.mark.parametrize(
    ("layer", "dead", "saturated"),
    [
        (an.ReLU(), 0.5, None),
        (Swish(), 0.5, None),
        (Clamp(0, 6), 0.5, None),
        (an.LeakyReLU(), 0, None),
        (an.Sigmoid(), None, 0.5),
        (Clamp(-1, 1), None, 0.5),
        (an.Dropout(0.5), None, None),
        (an.BatchNorm(), None, None),
        (an.Softmax(), None, None),
        (an.Dense(2), None, None),
    ],
    ids=str,
)
def test_activations_are_known_by_behaviour_and_channels_are_units(layer, dead, saturated):
    images = np.random.default_rng(0).uniform(-0.9, 0.9, (20, 3, 3, 2)) - [0, 50]
    model = make_model(net=an.Sequential(layer, an.Flatten(), an.Dense(3)))
    report = an.diagnose(model, images, np.arange(20) % 3).layers[0]
    assert (report.dead, report.saturated) == pytest.approx((dead, saturated))


@dataclass(frozen=True)
class Skip(an.Layer):
    """Holds a layer without being a Sequential."""

    inner: an.Layer

    def init(self, shape, ctx):
        return self.inner.init(shape, ctx)

    def forward(self, params, state, x, ctx):
        y, saved, state = self.inner.forward(params, state, x, ctx)
        return x + y, saved, state

    def backward(self, params, saved, dy, ctx):
        dx, grads = self.inner.backward(params, saved, dy, ctx)
        return dy + dx, grads

    def leaves(self, path=""):
        return self.inner.leaves(path)


def test_a_users_container_is_seen_into_and_keeps_its_own_passes():
    branch = an.Sequential(an.Dense(8, init=an.Normal(0)), an.Tanh())
    model = make_model(net=an.Sequential(an.Dense(8), Skip(branch), an.Dense(3)))
    diagnosis = an.diagnose(model, *classification())
    assert [report.path for report in diagnosis.layers] == ["0", "1.0", "1.1", "2"]
    first, _, tanh, _ = diagnosis.layers
    assert first.gradient == tanh.gradient > 0
    assert diagnosis.ok


@dataclass(frozen=True)
class Lookup(an.Layer):
    """Takes integers, and gives them no gradient."""

    def init(self, shape, ctx):
        return {"table": ctx.random.normal((10, 4)) * 0.02}, {}, (*shape, 4)

    def forward(self, params, state, x, ctx):
        return params["table"][x], x, state

    def backward(self, params, x, dy, ctx):
        return None, {"table": np.eye(10)[x.ravel()].T @ dy.reshape(-1, 4)}

    def input_dtype(self, data, model):
        return "int32"


@dataclass(frozen=True)
class Pool(an.Layer):
    def init(self, shape, ctx):
        return {}, {}, shape[1:]

    def forward(self, params, state, x, ctx):
        return x.mean(axis=1), x.shape, state

    def backward(self, params, shape, dy, ctx):
        return np.broadcast_to(dy[:, None] / shape[1], shape), {}


def test_averaging_over_many_positions_is_not_a_vanishing_gradient():
    tokens = np.random.default_rng(0).integers(0, 10, (12, 4096))
    model = make_model(net=an.Sequential(Lookup(), Pool(), an.Dense(3)))
    diagnosis = an.diagnose(model, tokens, np.arange(12) % 3)
    first, _, last = diagnosis.layers
    assert first.activation * first.gradient / last.gradient < 1e-3
    assert diagnosis.ok


def test_errors_name_the_set_and_the_row_as_the_user_knows_it():
    x, y = classification()
    bad = x.copy()
    bad[17, 2] = np.nan
    model = make_model()
    for arguments, options, message in [
        ((bad, y), {}, "x has nan at row 17, column 2"),
        ((x, y), {"validation": (bad, y)}, "validation x has nan at row 17"),
        ((x, y[:-1]), {}, "x has 40 rows"),
        ((x[:0], y[:0]), {}, "no rows"),
        ((x, y + 3), {}, "labels must be"),
        ((x, y), {"validation": x}, "must be a pair"),
        ((x, y), {"acceptable_loss": -1}, "acceptable_loss must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            an.diagnose(model, *arguments, **options)


def test_lists_and_bytes_give_what_clean_arrays_give():
    x, y = np.random.default_rng(0).integers(0, 256, (30, 4)), np.arange(30) % 3
    clean = measurements(an.diagnose(make_model(), x.astype("float32"), y))
    for data in [(x.astype("uint8"), y[:, None]), (x.tolist(), y.tolist())]:
        assert_same(measurements(an.diagnose(make_model(), *data)), clean)


def test_a_sparse_matrix_gives_what_a_dense_one_gives():
    sparse = pytest.importorskip("scipy.sparse")
    x, y = classification()
    found = an.diagnose(make_model(), sparse.csr_array(x), y)
    assert_same(measurements(found), measurements(an.diagnose(make_model(), x, y)))


def test_the_report_says_what_was_found_and_what_was_not_judged():
    x, y = classification()
    model = make_model(optimizer=an.SGD(0))
    text = str(an.diagnose(model, x, y))
    assert "2 ReLU" in text
    assert "No fault found" in text
    assert "untrained" in text
    model.fit(x, y, epochs=1)
    text = repr(an.diagnose(model, x, y))
    assert "Underfitting. The training error" in text
    assert "Remedy: Use a larger net" in text
    assert "pass validation=" in text
