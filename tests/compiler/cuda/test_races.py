"""No result depends on the order in which threads run, and the harness would notice if one did."""

import re

import cupy
import numpy as np
import pytest

from tests.compiler.cuda.emulation import kernels
from tests.compiler.random_graphs import compiled
from tests.gpu.nets import CASES
from tests.gpu.support import cuda_machine
from tests.support import assert_same


@pytest.mark.parametrize("name", CASES)
def test_training_gives_the_same_bits_in_every_order(name, monkeypatch):
    results = []
    for order in kernels.ORDERS:
        monkeypatch.setattr(kernels, "order", order)
        results.append(CASES[name].trained(cupy.asarray, dtype="float32", compile=True))
    assert_same(results[1], results[0])
    assert_same(results[2], results[0])


def is_right_in_every_order(monkeypatch):
    def function(xp, given):
        y = given["x"] @ given["x"].T
        return {"y": y - xp.sum(y, axis=0)}

    inputs = {"x": np.random.default_rng(0).integers(-3, 4, (19, 21)).astype("float32")}
    verdicts = []
    for order in kernels.ORDERS:
        monkeypatch.setattr(kernels, "order", order)
        found = compiled(function, inputs, cuda_machine(), cupy.asarray)[0]["y"].get()
        verdicts.append(np.array_equal(found, function(np, inputs)["y"]))
    return all(verdicts)


def plant(monkeypatch, pattern, replacement):
    def edit(source):
        source, count = re.subn(pattern, replacement, source)
        assert count
        return source

    monkeypatch.setattr(kernels, "edit", edit)


def test_without_a_fault(monkeypatch):
    assert is_right_in_every_order(monkeypatch)


@pytest.mark.parametrize(
    "before",
    [r"columns\.share\(shared\.columns\);", r"\*own = totals;", r"\(blockIdx\.x - \d+, .*\);"],
    ids=["in a product", "in a reduction", "between passes"],
)
def test_a_missing_barrier_shows(before, monkeypatch):
    plant(monkeypatch, rf"({before})\s+__syncthreads\(\);", r"\1")
    assert not is_right_in_every_order(monkeypatch)


def test_a_barrier_that_some_threads_skip_shows(monkeypatch):
    plant(monkeypatch, r"__syncthreads\(\);", "if (threadIdx.x) __syncthreads();")
    with pytest.raises(kernels.KernelError, match="divergent barrier"):
        is_right_in_every_order(monkeypatch)


def test_a_step_past_the_end_of_a_matrix_shows(monkeypatch):
    plant(monkeypatch, "c < tile.right", "c <= tile.right")
    with pytest.raises(kernels.KernelError, match="bad access"):
        is_right_in_every_order(monkeypatch)
