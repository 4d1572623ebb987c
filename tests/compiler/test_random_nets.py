"""Compiled equals uncompiled, over random nets with awkward shapes and batch sizes."""

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.compiler.random_nets import KINDS, RandomNet

SEEDS, DTYPES = st.integers(0, 199), st.sampled_from(("float32", "float64"))
# A smaller seed is no simpler, so there is nothing to shrink.
UNSHRUNK = (Phase.explicit, Phase.generate)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=10, phases=UNSHRUNK)
@given(seed=SEEDS, dtype=DTYPES)
def test_small_nets(kind, seed, dtype):
    RandomNet(seed, kind).check(dtype)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=4, phases=UNSHRUNK)
@given(seed=SEEDS, threads=st.sampled_from("2357"))
def test_large_nets_on_several_threads(kind, seed, threads, monkeypatch):
    monkeypatch.setenv("ARRAYNET_NUM_THREADS", threads)
    # In float32, one of so many values would fall on the other side of a kink.
    RandomNet(seed, kind, large=True).check("float64")


@pytest.mark.parametrize("bits", ["128", "256"])
@pytest.mark.parametrize(
    ("kind", "seed", "dtype"),
    [("rows", 1, "float32"), ("images", 2, "float32"), ("indices", 3, "float64")],
)
def test_narrower_vectors(bits, kind, seed, dtype, monkeypatch):
    monkeypatch.setenv("ARRAYNET_VECTOR_BITS", bits)
    monkeypatch.setenv("ARRAYNET_NUM_THREADS", "2")
    RandomNet(seed, kind, large=kind != "images").check(dtype)
