"""PyTorch's autograd and optimizers, as an independent truth in float64."""

import numpy as np
import pytest
import torch
from torch import nn, optim
from torch.nn import functional

import arraynet as an
from tests.support import assert_close, classification

pytestmark = [pytest.mark.interop, pytest.mark.parametrize("compile", [False, True])]

TOLERANCE = 1e-8
_TORCH_NAMES = {"gamma": "weight", "beta": "bias", "mean": "running_mean", "var": "running_var"}


def twins(x, compile, **settings):
    """One net in both libraries, with the same starting weights."""
    pairs = [
        (an.Flatten(), nn.Flatten()),
        (an.Dense(8, bias=False), nn.Linear(5, 8, bias=False)),
        (an.BatchNorm(), nn.BatchNorm1d(8)),
        (an.ReLU(), nn.ReLU()),
        (an.Dense(7), nn.Linear(8, 7)),
        (an.Tanh(), nn.Tanh()),
        (an.Dense(6), nn.Linear(7, 6)),
        (an.LeakyReLU(), nn.LeakyReLU()),
        (an.Dense(5), nn.Linear(6, 5)),
        (an.Sigmoid(), nn.Sigmoid()),
        (an.Softmax(), nn.Softmax(-1)),
        (an.Dense(3), nn.Linear(5, 3)),
    ]
    ours, theirs = zip(*pairs, strict=True)
    settings = {"loss": an.SoftmaxCrossEntropy(), "optimizer": an.SGD()} | settings
    model = an.Model(an.Sequential(*ours), seed=0, compile=compile, **settings).build(x)
    module = nn.Sequential(*theirs).double()
    with torch.no_grad():
        for name, array in model.params.items():
            counterpart(module, name).copy_(torch.tensor(array.T))
    return model, module


def counterpart(module, name):
    position, field = name.split(".")
    return getattr(module[int(position)], _TORCH_NAMES.get(field, field))


def assert_matches(arrays, module, part=lambda tensor: tensor):
    expected = {name: part(counterpart(module, name)).t() for name in arrays}
    assert_close(arrays, expected, TOLERANCE)


def linear_weights(module):
    return [layer.weight for layer in module if isinstance(layer, nn.Linear)]


@pytest.mark.parametrize(
    ("loss", "reference", "targets"),
    [
        (an.SoftmaxCrossEntropy(), nn.CrossEntropyLoss(), "labels"),
        (an.SoftmaxCrossEntropy(), nn.CrossEntropyLoss(), "shares"),
        (an.SoftmaxCrossEntropy(0.1), nn.CrossEntropyLoss(label_smoothing=0.1), "labels"),
        (an.SoftmaxCrossEntropy(0.1), nn.CrossEntropyLoss(label_smoothing=0.1), "shares"),
        (an.BinaryCrossEntropy(), nn.BCEWithLogitsLoss(), "shares"),
        (an.MeanSquaredError(), nn.MSELoss(), "shares"),
    ],
)
def test_gradients(compile, loss, reference, targets):
    x, y = classification(16)
    y = y if targets == "labels" else np.random.default_rng(0).dirichlet([1, 1, 1], size=16)
    model, module = twins(x, compile, loss=loss, l2=0.03)
    value, grads = model.gradients(x, y)
    expected = reference(module(torch.tensor(x)), torch.tensor(y))
    (expected + 0.015 * sum(w.square().sum() for w in linear_weights(module))).backward()
    assert_close(value, expected, TOLERANCE)
    assert_matches(grads, module, lambda tensor: tensor.grad)


def test_class_weights_over_one_whole_batch(compile):
    x, y = classification(16)
    model, module = twins(x, compile, optimizer=an.SGD(1.0))
    history = model.fit(x, y, epochs=1, class_weight=[1, 2, 7])
    weight = torch.tensor([1, 2, 7]).double()
    expected = functional.cross_entropy(module(torch.tensor(x)), torch.tensor(y), weight)
    expected.backward()
    assert_close(history["loss"][0], expected, TOLERANCE)
    assert_matches(model.params, module, lambda tensor: tensor - tensor.grad)


def adamw(module):
    weights = linear_weights(module)
    others = [p for p in module.parameters() if all(p is not weight for weight in weights)]
    groups = [{"params": weights, "weight_decay": 0.1}, {"params": others, "weight_decay": 0}]
    return optim.AdamW(groups, 0.01)


def averaged_momentum(module):
    optimizer = optim.SGD(module.parameters(), 0.1, momentum=0.9, dampening=0.9)
    # PyTorch would start the average at the first gradient, and not at zero.
    for param in module.parameters():
        optimizer.state[param]["momentum_buffer"] = torch.zeros_like(param)
    return optimizer


def plain(kind, *args, **settings):
    return lambda module: kind(module.parameters(), *args, **settings)


@pytest.mark.parametrize(
    ("optimizer", "reference"),
    [
        (an.SGD(0.1), plain(optim.SGD, 0.1)),
        (an.Momentum(0.1), plain(optim.SGD, 0.1, momentum=0.9)),
        (an.Momentum(0.1, nesterov=True), plain(optim.SGD, 0.1, momentum=0.9, nesterov=True)),
        (an.Momentum(0.1, average=True), averaged_momentum),
        (
            an.Momentum(0.1, average=True, nesterov=True),
            plain(optim.SGD, 0.01, momentum=0.9, nesterov=True),
        ),
        (an.AdaGrad(0.1), plain(optim.Adagrad, 0.1, eps=1e-7)),
        (an.RMSProp(0.01), plain(optim.RMSprop, 0.01, alpha=0.9)),
        (an.Adam(0.01), plain(optim.Adam, 0.01)),
        (an.Adam(0.01, weight_decay=0.1), adamw),
        (an.Adam(an.CosineDecay(0.01, 50, unit="step")), plain(optim.Adam, 0.01)),
    ],
    ids=lambda value: repr(value) if isinstance(value, an.Optimizer) else "",
)
def test_fifty_steps(compile, optimizer, reference):
    x, y = classification(80)
    model, module = twins(x, compile, optimizer=optimizer)
    history = model.fit(x, y, epochs=10, batch_size=16, shuffle=False)
    reference, losses = reference(module), []
    scheduled = isinstance(optimizer.lr, an.Schedule)
    scheduler = optim.lr_scheduler.CosineAnnealingLR(reference, 50) if scheduled else None
    x, y = torch.tensor(x), torch.tensor(y)
    for step, (inputs, labels) in enumerate(10 * list(zip(x.split(16), y.split(16), strict=True))):
        module[2].momentum = max(0.1, 1 / (step + 1))
        reference.zero_grad()
        loss = functional.cross_entropy(module(inputs), labels)
        loss.backward()
        reference.step()
        if scheduler:
            scheduler.step()
        losses.append(loss.item())
    assert_close(history["loss"], np.reshape(losses, (10, 5)).mean(1), TOLERANCE)
    assert_matches(model.params | model.state, module)
    assert_close(model(x.numpy()), module.eval()(x), TOLERANCE)
