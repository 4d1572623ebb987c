"""Random functions over the traced operations, compiled for the CPU, against NumPy."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from arraynet.compiler.cpu.machine import CpuMachine
from arraynet.compiler.interface import STATE
from tests.compiler.random_graphs import RandomFunction, compiled
from tests.support import assert_close, assert_same

TOLERANCES = {"float32": 2e-4, "float64": 1e-11}
SEEDS, DTYPES = st.integers(0, 999), st.sampled_from(list(TOLERANCES))
# A smaller seed is no simpler, so there is nothing to shrink.
UNSHRUNK = (Phase.explicit, Phase.generate)


def check(seed, dtype, large=False):
    function = RandomFunction(seed, dtype, large=large)
    inputs = {name: x.copy() for name, x in function.inputs.items()}
    results, state = compiled(function, inputs, CpuMachine)
    assert_close(results, function.expected(), TOLERANCES[dtype])
    for name, expected in function.expected().items():
        assert results[name].dtype == np.asarray(expected).dtype
    assert_same(inputs | {STATE + name: x for name, x in state.items()}, function.inputs)


@pytest.mark.parametrize(("bits", "examples"), [("512", 40), ("256", 12), ("128", 12)])
def test_small_graphs_at_each_vector_width(bits, examples, monkeypatch):
    monkeypatch.setenv("ARRAYNET_VECTOR_BITS", bits)

    @settings(max_examples=examples, phases=UNSHRUNK)
    @given(SEEDS, DTYPES)
    def check_each(seed, dtype):
        check(seed, dtype)

    check_each()


@settings(max_examples=15, phases=UNSHRUNK)
@given(seed=SEEDS, dtype=DTYPES, threads=st.sampled_from("2357"))
def test_large_graphs_on_several_threads(seed, dtype, threads, monkeypatch):
    monkeypatch.setenv("ARRAYNET_NUM_THREADS", threads)
    check(seed, dtype, large=True)
