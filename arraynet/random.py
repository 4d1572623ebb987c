"""Random numbers as a keyed function of (seed, step, layer, position).

Nothing here depends on a library's own generator, so one seed gives the same weights, batch
order and masks everywhere. The stream is part of the saved format: changing any constant or
step below changes how saved models resume.
"""

import functools
import math
from enum import IntEnum
from typing import Any, Self, TypeAlias

from arraynet.arrays import Array, Place, Scalar, Shape

Key: TypeAlias = tuple[Scalar, Scalar]
"""Two 32-bit words."""

_WORD = 0xFFFFFFFF
_SIGN = 0x80000000
_GOLDEN = 0x9E3779B1
# The multipliers and shifts of Chris Wellons's "lowbias32" integer hash.
_FIRST, _SECOND = 0x7FEB352D, 0x846CA68B


class Purpose(IntEnum):
    """Each use of a seed has a stream of its own."""

    WEIGHTS = 0
    FORWARD = 1
    SHUFFLE = 2
    SPLIT = 3
    PROBE = 4


def _signed(word: Scalar) -> Scalar:
    return (word ^ _SIGN) - _SIGN


def _xorshift(x: Array, bits: int) -> Array:
    # The mask undoes the sign extension of int32; PyTorch has no uint32 arithmetic.
    return x ^ ((x >> bits) & (_WORD >> bits))


def _mix(x: Array) -> Array:
    """Scramble the low 32 bits, one to one. Higher bits, where there are any, are junk."""
    x = _xorshift(x, 16) * _signed(_FIRST)
    x = _xorshift(x, 15) * _signed(_SECOND)
    return _xorshift(x, 16)


def _inverse(factor: int) -> int:
    return int(_signed(pow(factor, -1, _WORD + 1)))


def _unmix(x: Array) -> Array:
    x = _xorshift(x, 16) * _inverse(_SECOND)
    x = _xorshift(_xorshift(x, 15), 30) * _inverse(_FIRST)
    return _xorshift(x, 16)


def _fold(key: Key, number: Scalar) -> Key:
    """A new key from a key and a number below 2**63."""
    low = (_mix(key[0] + number) ^ key[1]) & _WORD
    return low, _mix(key[1] + low + (number >> 32)) & _WORD


@functools.lru_cache(maxsize=4096)
def _label(path: tuple[int, ...], draw: int) -> int:
    """These are known before tracing, so they are reduced to one number in plain Python."""
    label: Key = (_GOLDEN, len(path))
    for number in (*path, draw):
        label = _fold(label, number)
    return int(label[0] << 30 ^ label[1])


class Stream:
    """The random numbers of one layer in one step. Each draw is independent of the others.

    >>> from arraynet.arrays import HOST
    >>> draw = lambda: Stream.start(7, Purpose.FORWARD, 0, HOST, "float32").uniform((3,))
    >>> bool((draw() == draw()).all())
    True
    """

    def __init__(self, key: Key, place: Place, dtype: Any, path: tuple[int, ...] = ()) -> None:
        self._key, self._place, self._dtype, self._path = key, place, dtype, path
        self._draws = 0

    @classmethod
    def start(cls, seed: Scalar, purpose: Purpose, step: Scalar, place: Place, dtype: str) -> Self:
        key = _fold(_fold((_GOLDEN, int(purpose) + 1), seed), step)
        return cls(key, place, getattr(place.xp, dtype))

    def child(self, position: int) -> "Stream":
        """The stream of the layer at `position` inside this one."""
        return Stream(self._key, self._place, self._dtype, (*self._path, position))

    def bits(self, shape: Shape) -> Array:
        """Uniform int32 values, no two of them equal."""
        return self._hashed(shape, self._next_key())

    def _next_key(self) -> Key:
        offset, twist = _fold(self._key, _label(self._path, self._draws))
        self._draws += 1
        return _signed(offset), _signed(twist)

    def _hashed(self, shape: Shape, key: Key) -> Array:
        (xp, device), (offset, twist) = self._place, key
        position = xp.reshape(xp.arange(math.prod(shape), dtype=xp.int32, device=device), shape)
        # With the offset alone, every stream would be a shifted copy of one sequence.
        return _mix(((position + offset) * _signed(_GOLDEN)) ^ twist)

    def bernoulli(self, probability: float, shape: Shape) -> Array:
        """Booleans, each true with the given probability."""
        xp = self._place.xp
        return xp.astype(self.bits(shape), xp.float32) >= (0.5 - probability) * 2.0**32

    def uniform(self, shape: Shape) -> Array:
        """Values strictly between 0 and 1, on a grid that float32 holds exactly."""
        steps = self._place.xp.astype(self.bits(shape) >> 9, self._dtype)
        return (steps + (2.0**22 + 0.5)) * 2.0**-23

    def normal(self, shape: Shape) -> Array:
        """Standard Gaussian values, by the Box-Muller transform."""
        xp = self._place.xp
        radius = xp.sqrt(-2 * xp.log(self.uniform(shape)))
        return radius * xp.cos(2 * math.pi * self.uniform(shape))

    def permutation(self, count: int) -> Array:
        """The positions from 0 to `count`, as int32, in the order of their `bits`."""
        offset, twist = key = self._next_key()
        # Sorting values and undoing their hash is several times faster than `argsort`.
        ordered = self._place.xp.sort(self._hashed((count,), key), stable=False)
        return (_unmix(ordered) ^ twist) * _inverse(_GOLDEN) - offset
