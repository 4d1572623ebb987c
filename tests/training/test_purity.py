"""A user's code is traced once while nothing that it reads changes, and is never frozen."""

import math
import sys
import time
from dataclasses import dataclass

import numpy as np
import pytest

import arraynet as an
from arraynet.training import user_code
from arraynet.training.purity import Bindings
from tests.formulas import Attention
from tests.support import assert_close, classification, make_model

X, Y = classification()
HERE = sys.modules[__name__]
DIRECT = INDIRECT = IN_A_MODULE = IN_A_COMPREHENSION = 1.0
TABLE, ITEMS = np.ones(1), [1.0]


def helper(default=1.0):
    return INDIRECT * default * helper.attribute


helper.attribute = 1.0


def closed_over(value):
    return lambda: value


class Base(an.Layer):
    inherited = 1.0


class Reader(Base):
    shared = 1.0

    def __init__(self):
        self.own, self.enclosed, self.inner = 1.0, closed_over(1.0), (an.LeakyReLU(0.5),)

    @property
    def derived(self):
        return self.shared * self.method()

    def method(self):
        return 1.0

    def forward(self, params, state, x, ctx):
        factor = DIRECT * helper() * HERE.IN_A_MODULE * sum(IN_A_COMPREHENSION for _ in range(1))
        factor *= self.own * self.derived * self.inherited * self.enclosed() * math.sqrt(np.pi)
        return self.inner[0].forward({}, {}, factor * x, ctx)[0], None, state


CHANGES = {
    "a global": lambda layer: (HERE, "DIRECT", 2.0),
    "a helper's global": lambda layer: (HERE, "INDIRECT", 2.0),
    "a helper": lambda layer: (HERE, "helper", lambda: 2.0),
    "a default": lambda layer: (helper, "__defaults__", (2.0,)),
    "a function's attribute": lambda layer: (helper, "attribute", 2.0),
    "a module's attribute": lambda layer: (HERE, "IN_A_MODULE", 2.0),
    "a comprehension's global": lambda layer: (HERE, "IN_A_COMPREHENSION", 2.0),
    "a built-in's name": lambda layer: (HERE, "sum", lambda _: 2.0),
    "a cell": lambda layer: (layer.enclosed.__closure__[0], "cell_contents", 2.0),
    "an attribute": lambda layer: (layer, "own", 2.0),
    "an attribute that hides another": lambda layer: (layer, "shared", 2.0),
    "a class's attribute": lambda layer: (Reader, "shared", 2.0),
    "a base's attribute": lambda layer: (Base, "inherited", 2.0),
    "a method": lambda layer: (Reader, "method", lambda self: 2.0),
    "an inner layer": lambda layer: (layer, "inner", (an.Tanh(),)),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_whatever_is_rebound_is_followed(change):
    def changing_run(compile):
        layer, results = Reader(), {}
        model = make_model(None, an.Sequential(an.Dense(3), layer), compile=compile)
        assert Bindings([layer]).are_known
        with pytest.MonkeyPatch.context() as patch:
            for i in range(6):
                if i == 3:
                    patch.setattr(*change(layer), raising=False)
                results |= {f"step {i}": model.train_step(X, Y), f"outputs {i}": model(X)}
        return results | {"restored": model(X)}

    assert_close(changing_run(True), changing_run(False))


def imports():
    import os

    return os.getpid()


@dataclass(frozen=True)
class Holder(an.Layer):
    held: object

    def forward(self, params, state, x, ctx):
        return x, None, state


@pytest.mark.parametrize(
    "held",
    [
        *([], {}, np.ones(1), (1, [2]), iter(()), np.random.default_rng(0), time.time, imports),
        lambda: TABLE[0],
        lambda: ITEMS[0],
        lambda: time.time(),
        lambda: np.random.random(),  # noqa: NPY002
        lambda: globals()["DIRECT"],
        lambda: helper.__globals__["DIRECT"],
        lambda: (HERE,)[0].DIRECT,
        lambda table=TABLE: table[0],
        closed_over([1.0]),
    ],
)
def test_what_can_change_in_place_is_never_trusted(held):
    assert Bindings([Holder(1.0)]).unchanged()
    assert not Bindings([Holder(held)]).unchanged()


def test_plain_code_is_not_traced_again(monkeypatch):
    x = np.random.default_rng(0).normal(size=(len(Y), 4, 6))
    model = make_model(None, an.Sequential(Attention(), an.Flatten(), an.Dense(3)), compile=True)

    def every_call():
        model.fit(x, Y, epochs=1, batch_size=10)
        model.apply_gradients(model.gradients(x, Y)[1])
        return model.train_step(x, Y), model.predict(x)

    first, _ = every_call()
    monkeypatch.setattr(user_code, "graph_of", None)
    assert every_call()[0] < first


class Gain(an.Layer):
    def __init__(self):
        self.factor = ITEMS[0]

    def forward(self, params, state, x, ctx):
        return self.factor * x, None, state


class MakesGain(Gain):
    def forward(self, params, state, x, ctx):
        return Gain().factor * x, None, state


class MakesItsLike(Gain):
    def forward(self, params, state, x, ctx):
        return type(self)().factor * x, None, state


@pytest.mark.parametrize("kind", [MakesGain, MakesItsLike])
def test_what_a_constructor_reads_during_a_step_is_followed(kind, monkeypatch):
    monkeypatch.setattr(HERE, "ITEMS", [1.0])
    model = make_model(None, an.Sequential(an.Dense(3), kind()), compile=True).build(X)
    before = model(X)
    ITEMS[0] = 2.0
    assert_close(model(X), 2 * before)
