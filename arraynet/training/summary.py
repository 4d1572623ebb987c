"""The table that `Model.summary` gives."""

from math import prod

from arraynet.arrays import HOST, Shape
from arraynet.layers import Context, Layer


class Table(str):
    """Text that an interactive prompt shows as it would be printed."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def summarize(net: Layer, shape: Shape) -> Table:
    rows, total = [("", "layer", "output", "parameters")], 0
    for path, layer in net.leaves():
        params, _, shape = layer.init(shape, Context.start(HOST, "float32"))
        count = sum(prod(param.shape) for param in params.values())
        rows.append((path, repr(layer), str(tuple(shape)), f"{count:,}"))
        total += count
    rows.append(("", "total", "", f"{total:,}"))
    a, b, c, d = (max(map(len, column)) for column in zip(*rows, strict=True))
    return Table("\n".join(f"{p:{a}}  {n:{b}}  {s:{c}}  {k:>{d}}" for p, n, s, k in rows))
