"""The benchmarks: that they give every library the same network, and leave no layer out."""

import numpy as np
import pytest

import arraynet as an
from asv_benchmarks.peers import __main__ as comparison
from asv_benchmarks.peers.timing import Timing
from asv_benchmarks.suite import layers, optimizers
from asv_benchmarks.suite.networks import Network

NETWORKS = [
    Network((5,), (7, 6), 3, batch=8, steps=2, dropout=0.5, activation="Tanh", dtype="float64"),
    Network((6, 6, 2), (5,), 3, batch=8, steps=2, channels=(3, 4), dtype="float64"),
    Network((3, 3, 1), (), 3, 8, 2, channels=(2,), kernel=5, activation="GELU", dtype="float64"),
]


def trained(network):
    x, y = network.data()
    model = network.model(compile=False)
    model.fit(x, y, epochs=1, batch_size=network.batch)
    return model, x


@pytest.mark.interop
@pytest.mark.parametrize("network", NETWORKS, ids=str)
def test_jax_computes_the_same_function(network):
    from asv_benchmarks.peers import with_jax

    with_jax.jax.config.update("jax_enable_x64", True)
    model, x = trained(network)
    ours = iter(model.params.values()), iter(model.state.values())
    params, statistics = (
        [{name: next(arrays) for name in block} for block in blocks]
        for blocks, arrays in zip(with_jax.initial(network), ours, strict=True)
    )
    logits = with_jax.forward(network, params, statistics, x)[0]
    np.testing.assert_allclose(logits, model(x), atol=1e-12)


@pytest.mark.interop
@pytest.mark.parametrize("network", NETWORKS, ids=str)
def test_torch_computes_the_same_function(network):
    import torch

    from asv_benchmarks.peers import with_torch

    model, x = trained(network)
    net = with_torch.module(network).eval()
    theirs = [*net.parameters(), *(b for b in net.buffers() if b.ndim)]
    for tensor, array in zip(theirs, [*model.params.values(), *model.state.values()], strict=True):
        tensor.data = torch.tensor(array.transpose(3, 2, 0, 1) if array.ndim == 4 else array.T)
    logits = net(with_torch.as_input(torch.from_numpy(x))).detach()
    np.testing.assert_allclose(logits, model(x), atol=1e-12)


class FixedTimes:
    """Stands in for the worker processes."""

    def __init__(self, seconds):
        self.seconds = seconds

    def measure(self, _function, contender, network, _one_core):
        return Timing(self.seconds(contender, network))


def test_the_speed_up_is_over_the_fastest_other_library(capsys):
    seconds = {"arraynet": 2, "jax": 9, "torch": 6}
    workers = FixedTimes(lambda who, _: 1 if who.options else seconds[who.library])
    comparison.compare(workers, "train", {"a": None}, ["uncompiled", "jax", "torch"], "cpu", 1)
    assert "3.00x torch" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("wins", "verdict"),
    [({32, 256, 512, 1024}, "beats the CPU from n = 256"), ({512}, "still beats the GPU")],
)
def test_the_crossover_is_where_the_gpu_wins_for_good(wins, verdict, capsys):
    workers = FixedTimes(lambda who, net: 2 if who.device == "cpu" else 3 - 2 * (net.batch in wins))
    comparison.crossover(workers, 1)
    assert verdict in capsys.readouterr().out


@pytest.mark.parametrize(
    ("base", "timed"),
    [
        (an.Layer, [make() for make, _ in layers.LAYERS.values()] + [an.Sequential(an.ReLU())]),
        (an.Optimizer, optimizers.OPTIMIZERS.values()),
    ],
)
def test_asv_times_every_public_class(base, timed):
    public = [getattr(an, name) for name in an.__all__]
    classes = {cls for cls in public if isinstance(cls, type) and issubclass(cls, base)}
    assert classes - {base} == set(map(type, timed))
