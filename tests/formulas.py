"""Formulas that between them use every traced operation, for a batch of shape (rows, 4, 5, 2)."""

from dataclasses import dataclass

import numpy as np

import arraynet as an
from arraynet.arrays import Place
from arraynet.primitives import erf, pad, scatter_add, windows

SHAPE = (4, 5, 2)


def constant(values, x, dtype=None):
    xp, device = Place.of(x)
    return xp.asarray(values, dtype=dtype or x.dtype, device=device)


def whole(x, xp):
    return xp.astype(xp.floor(x * 9), xp.int32)


def integers(x, xp):
    a, b = whole(x, xp), xp.abs(whole(x, xp)) % 5
    mixed = (a // (b + 1) + a % 3 + (a >> b) + (a << b) + (a >> 31)) ^ ((a & 6) | b)
    return x * xp.astype(xp.maximum(mixed, -a), x.dtype)


def logic(x, xp):
    a, b = x > 0, xp.abs(x) <= 1
    chosen = xp.where(a, b, x != xp.max(x, axis=-1, keepdims=True)) ^ ((a & b) | ~a)
    return xp.where(chosen & xp.any(a, axis=1, keepdims=True), x * x, -x)


def scattered(x, xp):
    sums = scatter_add(xp.moveaxis(x, 1, 0), constant([2, 0, 2, 2], x, xp.int32), 3, xp)
    return xp.moveaxis(sums, 0, 1)


def looked_up(x, xp):
    flat = xp.reshape(x, (-1,))
    starts = xp.arange(x.shape[0], dtype=xp.int32, device=Place.of(x).device) * 40
    return xp.take(flat, starts + xp.abs(whole(x[:, 0, 0, 0], xp)))[:, None]


FORMULAS = {
    "exponentials": lambda x, xp: xp.exp(x) + xp.expm1(x) * xp.log(x * x) - xp.log1p(xp.abs(x)),
    "curves": lambda x, xp: xp.tanh(x) * xp.sin(x) + xp.cos(x) / xp.sqrt(1 + x * x) + erf(x, xp),
    "powers": lambda x, xp: xp.pow(xp.abs(x) + 1, x[..., :1]) + 2.0**x + x**5,
    "roundings": lambda x, xp: x * (xp.floor(x) + xp.ceil(x) + xp.trunc(x) + xp.round(x)),
    "bounds": lambda x, xp: xp.maximum(x, x[:, :1, ...] / 2) + xp.minimum(0.3, x) * xp.sign(x),
    "inverses": lambda x, xp: xp.asinh(x) + xp.acosh(2 + x * x) + xp.atanh(x / 9) + xp.hypot(x, -x),
    "composed": lambda x, xp: xp.logaddexp(x, -x) + xp.sinh(x) / xp.cosh(x) + xp.tan(x / 9),
    "integers": integers,
    "logic": logic,
    "casts": lambda x, xp: xp.astype(xp.astype(x, xp.float64) ** 2, x.dtype),
    "views": lambda x, xp: xp.reshape(xp.permute_dims(x, (0, 2, 3, 1)), (-1, 8, 5))[:, 1::3, :4],
    "flips": lambda x, xp: xp.flip(x, axis=(1, 3))[:, None, 1:, ::2, 0] * x[:, :1, :3, :1],
    "joins": lambda x, xp: xp.concat([x, xp.stack([x[..., 0], x[..., 1] ** 2], axis=-1)], axis=2),
    "repeats": lambda x, xp: xp.tile(xp.repeat(xp.roll(x, (1, 2), axis=(1, 2)), 2, axis=3), (2, 1)),
    "padded windows": lambda x, xp: windows(
        pad(x, [(0, 0), (1, 0), (0, 2), (0, 0)], 0.5, xp), (3, 2), (2, 1), xp
    ),
    "take": lambda x, xp: xp.take(x, constant([4, 0, 0, -1], x, xp.int64), axis=2),
    "take along": lambda x, xp: xp.take_along_axis(x, xp.argmin(x, axis=2, keepdims=True), axis=2),
    "looked up": looked_up,
    "scattered": scattered,
    "reductions": lambda x, xp: (
        xp.max(x, axis=(1, 3)) * xp.min(x, axis=(1, 3)) + xp.std(x, axis=(1, 3))
    ),
    "running": lambda x, xp: xp.diff(
        xp.cumulative_sum(x, axis=2, include_initial=True) ** 2, axis=1
    ),
    "product": lambda x, xp: xp.prod(x, axis=2),
    "stacks": lambda x, xp: x @ xp.matrix_transpose(x[:, :1, ...]) @ xp.tril(x),
    "matrices": lambda x, xp: xp.tensordot(
        x, constant(np.arange(16.0).reshape(4, 2, 2), x), axes=((1, 3), (0, 2))
    ),
    "broadcast": lambda x, xp: xp.broadcast_to(x[:, :1, :, :1], x.shape) + xp.ones_like(x),
}


@dataclass(frozen=True)
class Formula(an.Layer):
    """One of the formulas, as a layer with a forward pass only."""

    name: str

    def init(self, shape, ctx):
        return {}, {}, FORMULAS[self.name](np.ones((1, *shape)), np).shape[1:]

    def forward(self, params, state, x, ctx):
        return FORMULAS[self.name](x, ctx.xp), None, state


@dataclass(frozen=True)
class Attention(an.Layer):
    """Causal self-attention with one head, and a forward pass only."""

    def init(self, shape, ctx):
        return {"weight": ctx.initializer((shape[-1], 3 * shape[-1]), ctx.random)}, {}, shape

    def forward(self, params, state, x, ctx):
        xp, (rows, length, width) = ctx.xp, x.shape
        q, k, v = xp.unstack(xp.reshape(x @ params["weight"], (rows, length, 3, width)), axis=2)
        place = xp.arange(length, device=ctx.device)
        scores = xp.where(place[:, None] >= place, q @ k.mT / width**0.5, -xp.inf)
        return an.Softmax().forward({}, {}, scores, ctx)[0] @ v, None, state
