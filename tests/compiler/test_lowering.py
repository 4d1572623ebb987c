"""Sums and products so long that they are done in parts, against the formulas as written."""

import numpy as np
import pytest

import arraynet as an
from arraynet.compiler.plan import plan
from tests.formulas import Attention
from tests.support import assert_close, make_model

CASES = {
    "a tall batch": ((2400, 19), [an.Dense(21), an.BatchNorm(), an.Tanh()]),
    "one padded channel": ((12, 14, 10, 1), [an.Conv2D(5, 3, padding="same"), an.BatchNorm()]),
    "many channels": ((40, 12, 12, 17), [an.Conv2D(6, 2), an.Tanh(), an.Conv2D(3, 2, stride=2)]),
    "a stack of matrices": ((6, 9, 18), [Attention()]),
}


@pytest.mark.parametrize("threads", ["1", "3"])
@pytest.mark.parametrize(("shape", "layers"), CASES.values(), ids=CASES)
def test_stacked_products_give_the_same_gradients(shape, layers, threads, monkeypatch):
    monkeypatch.setenv("ARRAYNET_NUM_THREADS", threads)
    rng, net = np.random.default_rng(0), an.Sequential(*layers, an.Flatten(), an.Dense(3))
    x, y = rng.normal(size=shape), rng.integers(3, size=shape[0])
    model, reference = (make_model(None, net, compile=compile) for compile in (True, False))
    assert_close(model.gradients(x, y)[1], reference.gradients(x, y)[1])

    ((graph, _, _),) = model._built[1]._engine._programs.values()
    passes = [each for stage in plan(graph.structure) for group in stage for each in group.axes]
    assert any(each.kind == "product" and each.group for each in passes)
