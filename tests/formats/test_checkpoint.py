import copy
import inspect
import pickle
import pkgutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

import arraynet as an
from arraynet.arrays import Place, to_numpy
from arraynet.formats.configuration import built_in_classes
from tests.support import assert_close, assert_same, classification, make_model, regression

FIXTURE = Path(__file__).with_name("format_1.safetensors")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def everything(model):
    return model.snapshot().built[1].flat() | {"epochs": model.epochs}


def test_a_resumed_run_equals_an_unbroken_one(backend, path):
    x, y = classification(16, place=backend.place, dtype="float32")
    schedule = an.CosineDecay(0.05, 6, unit="step", warmup=2)
    model = make_model(backend, optimizer=an.Adam(schedule), clip_norm=0.1, l2=0.01)
    model.fit(x, y, epochs=1, batch_size=8)
    model.save(path)
    loaded = an.load(path, like=x)
    assert loaded.snapshot()[:-1] == model.snapshot()[:-1]
    assert Place.of(loaded(x)) == backend.place
    assert loaded.fit(x, y, epochs=1, batch_size=8) == model.fit(x, y, epochs=1, batch_size=8)
    assert_same(everything(loaded), everything(model))

    model.save(path)
    on_host = an.load(path)
    assert isinstance(on_host(to_numpy(x)), np.ndarray)
    assert_close(on_host(to_numpy(x)), model(x), 1e-5)


def test_a_file_from_numpy_loads_anywhere(place, path):
    x, y = classification()
    model = make_model(compile=True)
    model.fit(x, y, epochs=1)
    model.save(path)
    assert_close(an.load(path, like=place.put(x))(place.put(x)), model(x))


def test_resuming_in_another_process_is_bit_for_bit(tmp_path):
    x, y = classification(dtype="float32")
    np.savez(tmp_path / "data.npz", x=x, y=y)
    # More than ten layers, so that the arrays' names do not sort in the net's order.
    net = an.Sequential(*[an.Dense(6), an.BatchNorm(), an.ReLU(), an.Dropout(0.2)] * 3, an.Dense(3))
    rates = {"epoch": an.ExponentialDecay(0.1, 0.5), "step": an.StepDecay(0.1, 0.5, 3, unit="step")}
    models = {
        f"{unit}-{compile}": make_model(
            net=net, optimizer=an.Adam(lr), clip_norm=0.1, compile=compile, seed=None
        )
        for unit, lr in rates.items()
        for compile in (False, True)
    }
    unbroken = copy.deepcopy(models)
    for name, model in models.items():
        model.fit(x, y, epochs=1, batch_size=8)
        model.save(tmp_path / f"{name}.safetensors")
    script = """
import glob, numpy, arraynet
data = numpy.load("data.npz")
for path in glob.glob("*.safetensors"):
    model = arraynet.load(path)
    model.fit(data["x"], data["y"], epochs=1, batch_size=8)
    model.save(path)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    for name, model in unbroken.items():
        model.fit(x, y, epochs=2, batch_size=8)
        assert_same(everything(an.load(tmp_path / f"{name}.safetensors")), everything(model))


def test_format_1_loads_predicts_and_resumes():
    """Never rewrite this file or these numbers: they stand for every model that users have."""
    x = np.sin(np.arange(96.0).reshape(24, 4) ** 2) * [1, 2, 3, 4] + 10
    model = an.load(FIXTURE)
    assert (model.epochs, model.seed) == (2, 7)
    assert model.net.layers[2] == an.Dense(5, init=an.Normal(0.5), bias=False)
    saved = [
        [0.36177426882886565, -0.20041344790924684, -0.05255442441690068],
        [0.2707004457788974, -0.14957048572044473, -0.17619384023625645],
    ]
    assert_close(model(x[:2]), saved, 1e-12)
    model.fit(x, np.arange(24) % 3, epochs=1, batch_size=8)
    resumed = [
        [0.3784478159595891, -0.27569324531488515, -0.0021807900769509683],
        [0.3215366097033602, -0.2038431589238514, -0.16344995689488906],
    ]
    assert_close(model(x[:2]), resumed, 1e-10)


def test_an_unbuilt_model_keeps_its_drawn_seed(path):
    x, _ = classification()
    model = make_model(seed=None, dtype="float32")
    model.save(path)
    assert_same(an.load(path).build(x).params, model.build(x).params)


def test_a_single_output_is_still_predicted_as_a_vector(path):
    x, y = regression()
    model = make_model(net=an.Dense(1), loss=an.MeanSquaredError(), optimizer=an.SGD())
    model.fit(x, y, epochs=1)
    model.save(str(path))
    assert_same(an.load(str(path)).predict(x), model.predict(x))


def test_a_net_without_arrays_saves(path):
    x, _ = classification()
    make_model(net=an.Tanh()).build(x).save(path)
    assert_same(an.load(path)(x), np.tanh(x))


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_a_copy_learns_as_the_original_would_and_leaves_it_alone(backend, clone):
    x, y = classification(8, place=backend.place, dtype="float32")
    model = make_model(backend)
    model.fit(x, y, epochs=1)
    before, twin = dict(model.params), clone(model)
    twin.fit(x, y, epochs=1)
    assert_same(model.params, before)
    model.fit(x, y, epochs=1)
    assert_same(everything(twin), everything(model))


_REQUIRED = {"lr": 0.1, "rate": 0.5, "loss": an.MeanSquaredError()}


@pytest.mark.parametrize("name", sorted(built_in_classes()))
def test_every_built_in_class_saves(name, path):
    cls = built_in_classes()[name]
    parameters = inspect.signature(cls).parameters.values()
    required = [p for p in parameters if p.default is p.empty]
    part = cls(*[an.Tanh() if p.name == "layers" else _REQUIRED.get(p.name, 2) for p in required])
    settings = {"net": an.Dense(2), "loss": an.MeanSquaredError()}
    for kind, changes in {
        an.Layer: lambda: {"net": part},
        an.Loss: lambda: {"loss": part},
        an.Optimizer: lambda: {"optimizer": part},
        an.Schedule: lambda: {"optimizer": an.SGD(part)},
        an.Initializer: lambda: {"net": an.Dense(2, init=part)},
    }.items():
        settings |= changes() if isinstance(part, kind) else {}
    model = make_model(**settings).build(np.ones((2, 4, 4, 2), int))
    model.save(path)
    assert an.load(path).snapshot().recipe == model.snapshot().recipe
    assert_same(everything(an.load(path)), everything(model))


def test_a_new_process_knows_every_built_in_class():
    """Otherwise a file would load only in a process that happened to import its classes."""
    for module in pkgutil.iter_modules(an.__path__):
        if not module.ispkg and module.name != "distributed":
            __import__(f"arraynet.{module.name}")
    script = "import arraynet.formats.configuration as c; print(*c.built_in_classes())"
    fresh = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert set(fresh.split()) == set(built_in_classes())


@dataclass(frozen=True)
class Gain(an.Layer):
    start: an.Initializer
    notes: object = None

    def init(self, shape, ctx):
        calls = ctx.xp.zeros((), dtype=ctx.xp.int32)
        return {"weight": self.start(shape, ctx.random)}, {"calls": calls}, shape

    def forward(self, params, state, x, ctx):
        return x * params["weight"], x, {"calls": state["calls"] + int(ctx.training)}

    def backward(self, params, x, dy, ctx):
        return dy * params["weight"], {"weight": ctx.xp.sum(dy * x, axis=0)}


class Around(an.Initializer):
    """Not a dataclass."""

    def __init__(self, centre):
        self.centre = centre

    def __call__(self, shape, random):
        return self.centre + 0.1 * random.normal(shape)


@dataclass(frozen=True)
class Halving(an.Schedule):
    def factor(self, t):
        return 0.5**t


@dataclass(frozen=True)
class Doubled(an.MeanSquaredError):
    def backward(self, saved, d_rows, xp):
        return 2 * super().backward(saved, d_rows, xp)


@dataclass(frozen=True)
class Lagging(an.Optimizer):
    slot_names = ("last",)

    def rule(self, param, grad, slots, lr, step, xp):
        return param - lr * slots["last"], {"last": grad}


def test_a_users_own_classes_load_when_passed(path):
    x, y = regression()
    notes = {"sizes": (1, [2.5, None]), "limit": np.inf, "class": "é", "count": np.int64(3)}
    net = an.Sequential(Gain(Around(1.0), notes), an.Dense(1))
    model = make_model(net=net, loss=Doubled(), optimizer=Lagging(Halving(0.1)))
    model.fit(x, y, epochs=2)
    model.save(path)
    classes = [Gain, Around, Halving, Doubled, Lagging]
    for left_out in classes:
        with pytest.raises(an.ModelFileError, match=rf"classes=\[{left_out.__name__}\]"):
            an.load(path, classes=set(classes) - {left_out})
    loaded = an.load(path, classes=classes)
    assert loaded.net.layers[0].notes == notes
    assert loaded.fit(x, y, epochs=2) == model.fit(x, y, epochs=2)
    assert_same(everything(loaded), everything(model))
    assert b"test_checkpoint" not in path.read_bytes()


def test_a_users_class_is_never_taken_for_a_built_in_one_of_the_same_name(path):
    own = type("ReLU", (an.Tanh,), {})
    make_model(net=an.Sequential(own(), an.ReLU())).save(path)
    with pytest.raises(an.ModelFileError, match="not built in"):
        an.load(path)
    assert [type(layer) for layer in an.load(path, classes=[own]).net.layers] == [own, an.ReLU]


def test_classes_must_be_classes_with_different_names():
    with pytest.raises(TypeError, match="must hold classes"):
        an.load(FIXTURE, classes=[Doubled()])
    with pytest.raises(ValueError, match="two different classes are named Gain"):
        an.load(FIXTURE, classes=[Gain, type("Gain", (), {})])


class Forgetful(an.Tanh):
    def __init__(self, size):
        pass


@dataclass(frozen=True)
class Drifting(an.Tanh):
    size: int = field(default=1)

    def __post_init__(self):
        object.__setattr__(self, "size", 2 * self.size)


def nested(depth):
    return an.Sequential(nested(depth - 1)) if depth else an.Tanh()


@pytest.mark.parametrize(
    ("net", "message"),
    [
        (Gain(an.He(), np.tanh), "Gain's notes cannot be saved"),
        (Gain(an.He(), np.ones(2)), "Gain's notes cannot be saved"),
        (Forgetful(3), "argument size"),
        (Drifting(), "would load with other settings"),
        (an.Sequential(Drifting(0), type("Drifting", (an.Tanh,), {})()), "two different classes"),
        (nested(60), "nested more than"),
    ],
)
def test_a_model_that_would_not_load_is_not_saved(net, message, path):
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match=message):
        make_model(net=net).save(path)
    assert path.read_bytes() == b"old"


def test_weights_that_have_blown_up_do_not_replace_a_good_file(path):
    x, _ = regression(dtype="float32")
    model = make_model(net=an.Dense(1), loss=an.MeanSquaredError(), optimizer=an.SGD(1e38))
    model.build(x).save(path)
    model.apply_gradients({name: 1e9 + param for name, param in model.params.items()})
    with pytest.raises(ValueError, match="weight is not finite"):
        model.save(path)
    assert np.isfinite(an.load(path)(x)).all()
