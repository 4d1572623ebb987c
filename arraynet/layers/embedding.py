"""A learnt vector for each index."""

from dataclasses import dataclass

from arraynet.arrays import Array, Arrays, Namespace, Shape, dtype_name
from arraynet.layers.base import Backward, Context, Forward, Initial, Layer, describe
from arraynet.ops import as_matrix
from arraynet.primitives import scatter_add
from arraynet.settings import settle_whole


@dataclass(frozen=True)
class Embedding(Layer):
    """Replace each index from 0 to `count - 1` by a row of `width` values, on a new last axis.

    The rows start as standard Gaussian values. Indices have no gradient.
    """

    count: int
    width: int

    def __post_init__(self) -> None:
        settle_whole(self, "count")
        settle_whole(self, "width")

    def init(self, shape: Shape, ctx: Context) -> Initial:
        return {"weight": ctx.random.normal((self.count, self.width))}, {}, (*shape, self.width)

    def forward(self, params: Arrays, state: Arrays, x: Array, ctx: Context) -> Forward:
        if "int" not in dtype_name(x):
            raise ValueError(
                f"{describe(self, ctx.path)} takes integer indices, but gets {dtype_name(x)} "
                "values. Make it the net's first layer."
            )
        indices = ctx.xp.reshape(x, (-1,))
        rows = ctx.xp.take(params["weight"], indices, axis=0)
        return ctx.xp.reshape(rows, (*x.shape, self.width)), indices, state

    def backward(self, params: Arrays, indices: Array, dy: Array, ctx: Context) -> Backward:
        return None, {"weight": scatter_add(as_matrix(dy, ctx.xp), indices, self.count, ctx.xp)}

    def input_dtype(self, data: str, model: str) -> str:
        return "int32"

    def valid_inputs(self, x: Array, xp: Namespace) -> tuple[Array, str]:
        valid = (x >= 0) & (x < self.count) & (x == xp.floor(x))
        return valid, f"{self} takes whole numbers from 0 to {self.count - 1}"
