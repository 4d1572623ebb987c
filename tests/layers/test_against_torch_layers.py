"""The layers for images and sequences against PyTorch, in float64."""

import numpy as np
import pytest
import torch
from torch.nn import functional as f

import arraynet as an
from arraynet.arrays import HOST
from tests.support import assert_close

pytestmark = pytest.mark.interop


def assert_matches(layer, x, reference):
    rng = np.random.default_rng(1)
    ctx = an.Context.start(HOST, "float64", training=True)
    params, state, shape = layer.init(x.shape[1:], ctx)
    params = {name: rng.normal(size=array.shape) for name, array in params.items()}
    dy = rng.normal(size=(len(x), *shape))
    y, saved, _ = layer.forward(params, state, x, ctx)
    dx, grads = layer.backward(params, saved, dy, ctx)

    leaves = {name: torch.tensor(array, requires_grad=True) for name, array in params.items()}
    torch_x = torch.tensor(x, requires_grad=x.dtype.kind == "f")
    expected = reference(torch_x, *leaves.values())
    expected.backward(torch.tensor(dy))
    assert_close(y, expected, 1e-12)
    assert_close(grads, {name: leaf.grad for name, leaf in leaves.items()}, 1e-12)
    if torch_x.requires_grad:
        assert_close(dx, torch_x.grad, 1e-12)


def channels_last(function):
    return lambda x, *params: function(x.permute(0, 3, 1, 2), *params).permute(0, 2, 3, 1)


def gaussian(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize("stride", [(1, 1), (2, 2), (1, 3), (4, 2)])
@pytest.mark.parametrize("kernel", [(1, 1), (3, 3), (2, 5), (4, 1), (7, 6)])
def test_convolution(kernel, stride, padding):
    def reference(x, weight, bias):
        if padding == "same" and stride != (1, 1):  # which PyTorch does not take
            sides = zip(x.shape[2:], kernel, stride, strict=True)
            tall, wide = (max((-(-n // s) - 1) * s + k - n, 0) for n, k, s in sides)
            x = f.pad(x, (wide // 2, wide - wide // 2, tall // 2, tall - tall // 2))
        elif padding == "same":
            x = f.pad(x, [n for k in kernel[::-1] for n in ((k - 1) // 2, k // 2)])
        return f.conv2d(x, weight.permute(3, 2, 0, 1), bias, stride)

    layer = an.Conv2D(3, kernel, stride, padding)
    assert_matches(layer, gaussian(2, 7, 8, 2), channels_last(reference))


@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
def test_same_padding_of_an_even_kernel_is_on_the_same_side():
    reference = channels_last(lambda x, w, b: f.conv2d(x, w.permute(3, 2, 0, 1), b, padding="same"))
    assert_matches(an.Conv2D(2, (2, 4), padding="same"), gaussian(2, 5, 5, 1), reference)


def test_convolution_of_more_images_than_are_unfolded_at_once():
    reference = channels_last(lambda x, w, b: f.conv2d(x, w.permute(3, 2, 0, 1).contiguous(), b))
    assert_matches(an.Conv2D(2, 7), gaussian(9, 40, 40, 5) / 100, reference)


@pytest.mark.parametrize(("size", "stride"), [(2, None), ((3, 2), None), (3, 2), (2, 1), (2, 3)])
@pytest.mark.parametrize(
    ("layer", "pool"), [(an.MaxPool2D, f.max_pool2d), (an.AvgPool2D, f.avg_pool2d)]
)
def test_pooling_with_many_ties(layer, pool, size, stride):
    x = np.round(gaussian(3, 7, 8, 2))
    assert_matches(layer(size, stride), x, channels_last(lambda x: pool(x, size, stride)))


@pytest.mark.parametrize(
    ("layer", "reference"),
    [
        (an.GlobalAvgPool2D(), lambda x: x.mean((1, 2))),
        (an.BatchNorm(), channels_last(lambda x, g, b: f.batch_norm(x, None, None, g, b, True))),
        (an.LayerNorm(1e-3), lambda x, g, b: f.layer_norm(x, (5,), g, b, 1e-3)),
        (an.GELU(), f.gelu),
        (an.SiLU(), f.silu),
        (an.Residual(an.Dense(5), an.Tanh()), lambda x, w, b: x + torch.tanh(x @ w + b)),
    ],
    ids=lambda part: repr(part) if isinstance(part, an.Layer) else "",
)
def test_other_layers(layer, reference):
    assert_matches(layer, 3 * gaussian(3, 4, 2, 5), reference)


def test_embedding_with_repeated_and_unused_indices():
    assert_matches(an.Embedding(6, 3), np.array([[4, 4, 0], [1, 4, 0]]), f.embedding)
