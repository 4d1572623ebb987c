"""The seeds are fixed, so each statistical bound here either always holds or never does."""

import itertools
import math

import numpy as np
import pytest

from arraynet.arrays import HOST, to_numpy
from arraynet.random import Purpose, Stream
from tests.support import assert_close, assert_same

COUNT = 1 << 16
SIGMAS = 5


def stream(seed=0, step=0, path=(), purpose=Purpose.FORWARD, place=HOST, dtype="float64"):
    random = Stream.start(seed, purpose, step, place, dtype)
    for position in path:
        random = random.child(position)
    return random


def assert_evenly_spread(cells, count):
    """Pearson's test, from both sides: counts that are too even are not random either."""
    seen = np.bincount(np.ravel(cells), minlength=count)
    statistic = np.sum((seen - seen.mean()) ** 2) / seen.mean()
    assert abs(statistic - (count - 1)) < SIGMAS * math.sqrt(2 * (count - 1))


def test_pinned_values(place):
    """Saved models resume from this stream, so it may never change."""
    assert_same(stream(place=place).bits((3,)), [-1039982058, 512150688, -548274628])
    random = stream(2**63 - 1, 2**40, (2, 0), place=place)
    assert_same(random.bits((3,)), [307289664, -193785108, -1891240178])
    assert_same(random.uniform((2,)), [0.28669971227645874, 0.23453694581985474])
    assert_close(random.normal((2,)), [-0.47880488544519073, 1.302849814660128], 1e-14)
    assert_same(random.bernoulli(0.5, (8,)), [1, 0, 0, 1, 0, 0, 1, 0])
    order = stream(7, 1, purpose=Purpose.SHUFFLE, place=place).permutation(8)
    assert_same(order, [1, 3, 2, 4, 6, 5, 0, 7])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_library_and_dtype_draws_the_same(place, dtype):
    there, here = stream(5, 9, (1,), place=place, dtype=dtype), stream(5, 9, (1,))
    assert_same(there.uniform((50, 100)), here.uniform((50, 100)))
    assert_same(there.bernoulli(0.3, (50, 100)), here.bernoulli(0.3, (50, 100)))
    assert_same(there.permutation(5000), here.permutation(5000))
    assert to_numpy(there.normal((2,))).dtype == dtype


@pytest.mark.parametrize("shift", [0, 8, 16, 24])
def test_every_byte_is_uniform(shift):
    assert_evenly_spread(stream().bits((COUNT,)) >> shift & 255, 256)


@pytest.mark.parametrize("lag", [1, 2, 3, 64, 128, 256, 784, 4096])
def test_neighbours_in_a_row_or_a_column_are_independent(lag):
    for step in range(4):
        top = stream(step=step).bits((COUNT,)) >> 28 & 15
        assert_evenly_spread(16 * top[:-lag] + top[lag:], 256)


@pytest.mark.parametrize("varied", ["seed", "step"])
def test_one_position_is_independent_from_one_stream_to_the_next(varied):
    top = np.array([stream(**{varied: n}).bits((4,)) for n in range(2000)]) >> 29 & 7
    for column in top.T:
        assert_evenly_spread(8 * column[:-1] + column[1:], 64)


def test_masks_are_not_shifted_copies_of_one_another():
    streams = [
        *(stream(seed, step) for seed, step in [(0, 0), (0, 1), (1, 0), (1, 1), (2**32, 0)]),
        *(stream(path=path) for path in [(0,), (1,), (0, 0), (0, 1), (1, 0)]),
        stream(purpose=Purpose.WEIGHTS),
    ]
    streams.append(streams[0])  # its second draw
    spectra = [np.fft.rfft(2.0 * s.bernoulli(0.5, (COUNT,)) - 1) for s in streams]
    for a, b in itertools.combinations(spectra, 2):
        at_every_shift = np.fft.irfft(a * b.conj()) / math.sqrt(COUNT)
        assert np.abs(at_every_shift).max() < 6.5  # the largest of four million Gaussians


@pytest.mark.parametrize("probability", [0.001, 0.2, 0.5, 0.9, 1.0])
def test_bernoulli_has_its_probability(probability):
    deviation = math.sqrt(probability * (1 - probability) / COUNT)
    assert abs(stream().bernoulli(probability, (COUNT,)).mean() - probability) <= SIGMAS * deviation


def test_normal_follows_the_gaussian_curve():
    quantiles = np.array([1 + math.erf(z / math.sqrt(2)) for z in stream().normal((COUNT,))]) / 2
    assert_evenly_spread((200 * quantiles).astype(int), 200)


def test_uniform_stays_strictly_inside_its_range_in_float32():
    class Extremes(Stream):
        def bits(self, shape):
            return np.array([-(2**31), 2**31 - 1], np.int32)

    low, high = Extremes((0, 0), HOST, np.float32).uniform((2,))
    assert 0 < low == 1 - high


def test_every_order_of_four_rows_is_equally_likely():
    orders = {order: i for i, order in enumerate(itertools.permutations(range(4)))}
    drawn = [stream(step=n, purpose=Purpose.SHUFFLE).permutation(4) for n in range(2400)]
    assert_evenly_spread([orders[tuple(order)] for order in drawn], 24)


def test_bits_are_distinct_so_that_no_sort_meets_a_tie():
    assert len(np.unique(stream().bits((1 << 19,)))) == 1 << 19
