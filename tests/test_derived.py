"""Layers and losses that have a forward pass only."""

import copy
from dataclasses import dataclass

import numpy as np
import pytest

import arraynet as an
from tests.formulas import Attention
from tests.support import assert_close, assert_same, classification, make_model, regression
from tests.test_contract import (
    both_passes,
    context,
    every_layer,
    every_loss,
    loss_arrays,
)


def without_backward(part):
    base = an.Layer if isinstance(part, an.Layer) else an.Loss
    cls = type(type(part).__name__, (type(part),), {"backward": base.backward})
    derived = copy.copy(part)
    object.__setattr__(derived, "__class__", cls)
    return derived


@every_layer
@pytest.mark.parametrize("training", [True, False], ids=["training", "inference"])
def test_a_layers_written_backward_equals_the_derived_one(case, training):
    derived = case._replace(layer=without_backward(case.layer))
    assert_close(
        both_passes(derived, training=training), both_passes(case, training=training), 1e-12
    )


@every_loss
def test_a_losss_written_backward_equals_the_derived_one(case):
    output, target, upstream = loss_arrays(case)
    output[0] = 0  # where the formulas have kinks that must cancel
    written, derived = (
        loss.backward(loss.forward(output, target, np)[1], upstream, np)
        for loss in (case.loss, without_backward(case.loss))
    )
    assert_close(derived, written, 1e-12)


def test_a_derived_net_and_loss_train_as_the_written_ones(backend):
    inner = an.Sequential(an.Dropout(0.2), an.Dense(6), an.BatchNorm(), an.ReLU(), an.Dropout(0.3))
    loss, (x, y) = an.SoftmaxCrossEntropy(0.1), classification()
    nested = an.Sequential(without_backward(inner), an.Dense(3))
    settings = {"optimizer": an.Momentum(0.05)}
    model = make_model(backend, without_backward(nested), loss=without_backward(loss), **settings)
    reference = make_model(None, an.Sequential(inner, an.Dense(3)), loss=loss, **settings)
    history = model.fit(*map(backend.place.put, (x, y)), epochs=2, batch_size=20)
    assert_close(history["loss"], reference.fit(x, y, epochs=2, batch_size=20)["loss"])
    assert_close(model.params, reference.params)
    assert_close(model.state, reference.state)


def test_attention_passes_the_gradient_check_on_every_backend(backend):
    net = an.Sequential(an.Embedding(5, 4), an.Residual(Attention()), an.Flatten(), an.Dense(2))
    x, y = np.array([[0, 4, 4], [2, 1, 0]]), np.array([0, 1])
    model, reference = (make_model(b, net, dtype="float64") for b in (backend, None))
    there = [backend.place.put(array) for array in (x, y)]
    assert_close(model.gradients(*there)[1], reference.gradients(x, y)[1])
    assert an.check_gradients(model, *there).ok


@dataclass(frozen=True)
class Scaled(an.Layer):
    """`y = factor(x, ctx) x`."""

    factor: object

    def forward(self, params, state, x, ctx):
        return self.factor(x, ctx) * x, None, state


@pytest.mark.parametrize(
    "factor",
    [
        lambda x, ctx: ctx.random.normal(x.shape) + ctx.random.child(0).uniform(x.shape),
        lambda x, ctx: ctx.xp.astype(ctx.random.permutation(x.shape[1]), x.dtype),
        lambda x, ctx: np.random.default_rng().normal(size=x.shape),
    ],
    ids=["stream", "permutation", "numpy"],
)
def test_both_passes_see_the_same_random_numbers(factor):
    layer, ones = Scaled(factor), np.ones((3, 4))
    ctx = context()
    y, saved, _ = layer.forward({}, {}, ones, ctx)
    assert_same(layer.backward({}, saved, ones, ctx)[0], y)
    assert np.ptp(y) > 0


def test_the_step_and_a_changing_python_value_are_not_frozen(backend):
    knob = [1.0]
    layer = Scaled(lambda x, ctx: knob[0] * (ctx.step + 1))
    x, y = backend.place.put(np.ones((1, 1))), backend.place.put(np.zeros(1))
    net = an.Sequential(an.Dense(1, bias=False), layer)
    model = make_model(backend, net, loss=an.MeanSquaredError()).build(x)
    model.params = {"0.weight": [[1.0]]}
    for knob[0], factor in ((1.0, 1), (1.0, 2), (5.0, 15)):
        assert_close(model.gradients(x, y)[1]["0.weight"], [[2 * factor**2]])


def test_an_unused_or_shared_array_gets_its_own_gradient():
    class Tied(an.Layer):
        def forward(self, params, state, x, ctx):
            return params["a"] * x + 2 * params["b"], None, state

    x = np.array([[3.0]])
    params, ctx = dict.fromkeys("abc", x), context()
    dx, grads = Tied().backward(params, Tied().forward(params, {}, x, ctx)[1], x / 3, ctx)
    assert_same(grads | {"x": dx}, {"a": [[3]], "b": [[2]], "c": [[0]], "x": [[3]]})


@pytest.mark.parametrize(
    ("factor", "cause"),
    [
        (lambda x, ctx: 1.0 if ctx.xp.max(x) > 0 else 2.0, "branches on a computed value"),
        (lambda x, ctx: ctx.xp.sort(x), "xp.sort"),
        (lambda x, ctx: np.asarray(x), "passes an array to NumPy"),
    ],
)
def test_untraceable_code_is_refused_only_if_a_gradient_must_pass_it(factor, cause):
    x, y = classification()
    model = make_model(net=an.Sequential(an.Dense(3), Scaled(factor))).build(x)
    before = model.params
    with pytest.raises(TypeError, match=rf"layer 1 \(Scaled\) has no backward pass.*{cause}"):
        model.fit(x, y, epochs=1)
    assert_same(model.params, before)
    losses = make_model(net=an.Sequential(Scaled(factor), an.Dense(3))).fit(x, y, epochs=2)["loss"]
    assert losses[1] < losses[0]


def test_a_bug_in_forward_is_raised_as_it_is():
    with pytest.raises(ZeroDivisionError):
        make_model(net=Scaled(lambda x, ctx: 1 / 0)).train_step(*classification())


@dataclass(frozen=True)
class Given(an.Loss):
    result: object

    def forward(self, output, target, xp):
        return self.result(output - target, xp)


@pytest.mark.parametrize(
    ("result", "error", "message"),
    [
        (lambda e, xp: e[:, 0], TypeError, "must end in `return rows, None`"),
        (lambda e, xp: (xp.mean(e), None), ValueError, "one loss for each row"),
        (lambda e, xp: (np.asarray(e)[:, 0], None), TypeError, "Given has no backward pass"),
    ],
)
def test_a_faulty_loss_is_named(result, error, message):
    with pytest.raises(error, match=message):
        make_model(net=an.Dense(1), loss=Given(result)).train_step(*regression())


def test_a_subclass_may_write_the_backward_pass():
    class Doubling(an.Layer):
        def forward(self, params, state, x, ctx):
            return 2 * x, "kept", state

    class Written(Doubling):
        def backward(self, params, saved, dy, ctx):
            return saved, {}

    saved = Written().forward({}, {}, np.ones((1, 1)), context())[1]
    assert Written().backward({}, saved, None, context())[0] == "kept"


@pytest.mark.parametrize("is_traceable", [True, False])
def test_a_built_in_backward_pass_is_inherited_only_if_none_can_be_derived(is_traceable):
    def changed(y):
        return y * y if is_traceable else np.asarray(y)

    class Changed(an.Dense):
        def forward(self, params, state, x, ctx):
            y, saved, state = super().forward(params, state, x, ctx)
            return changed(y), saved, state

    class ChangedLoss(an.MeanSquaredError):
        def forward(self, output, target, xp):
            rows, saved = super().forward(output, target, xp)
            return changed(rows), saved

    x, y = regression()
    model = make_model(net=an.Sequential(an.Dense(3), Changed(1)), loss=ChangedLoss()).build(x)
    assert an.check_gradients(model, x, y).ok
