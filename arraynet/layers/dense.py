"""The fully connected layer."""

from dataclasses import dataclass

from arraynet.arrays import Array, Arrays, Shape
from arraynet.initializers import Initializer, as_initializer
from arraynet.layers.base import Backward, Context, Forward, Initial, Layer
from arraynet.ops import as_matrix, column_sum
from arraynet.settings import settle_flag, settle_whole


@dataclass(frozen=True, init=False)
class Dense(Layer):
    """`y = x W + b`, over the last axis."""

    units: int
    initializer: Initializer | None
    bias: bool

    # Written out because the argument `init` cannot be a field: a method has that name.
    def __init__(
        self, units: int, *, init: Initializer | str | None = None, bias: bool = True
    ) -> None:
        initializer = None if init is None else as_initializer(init)
        vars(self).update(units=units, initializer=initializer, bias=bias)
        settle_flag(self, "bias")
        settle_whole(self, "units")

    def __repr__(self) -> str:
        init = f", init={self.initializer}" if self.initializer else ""
        return f"{type(self).__name__}({self.units}{init}{'' if self.bias else ', bias=False'})"

    def init(self, shape: Shape, ctx: Context) -> Initial:
        initializer = self.initializer or ctx.initializer
        params = {"weight": initializer((shape[-1], self.units), ctx.random)}
        if self.bias:
            params["bias"] = ctx.xp.zeros(self.units, dtype=ctx.dtype, device=ctx.device)
        return params, {}, (*shape[:-1], self.units)

    def forward(self, params: Arrays, state: Arrays, x: Array, ctx: Context) -> Forward:
        y = x @ params["weight"]
        return (y + params["bias"] if self.bias else y), x, state

    def backward(self, params: Arrays, x: Array, dy: Array, ctx: Context) -> Backward:
        xp = ctx.xp
        grads = {"weight": as_matrix(x, xp).T @ as_matrix(dy, xp)}
        if self.bias:
            grads["bias"] = column_sum(dy, xp)
        return (dy @ params["weight"].T if ctx.needs_input_gradient else None), grads
