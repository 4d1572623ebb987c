"""Operations that the Array API lacks. Formulas use them through `arraynet.primitives`."""

from collections.abc import Callable, Sequence

from arraynet.compiler.namespace.elementwise import apply
from arraynet.compiler.symbols import Symbol, as_symbol


def erf(x: Symbol) -> Symbol:
    return apply("erf", x)


def pad(x: Symbol, widths: Sequence[tuple[int, int]], fill: float = 0.0) -> Symbol:
    """`x` with `fill` before and after it along each axis."""
    shape = tuple(sum(width) + size for width, size in zip(widths, x.shape, strict=True))
    if shape == x.shape:
        return x
    return Symbol("pad", (x, as_symbol(fill, x.kind)), shape, x.kind, tuple(widths))


def windows(x: Symbol, size: tuple[int, int], stride: tuple[int, int]) -> Symbol:
    """From images (row, height, width, channel) to (row, down, across, *size, channel)."""
    counts = ((x.shape[1 + i] - size[i]) // stride[i] + 1 for i in range(2))
    shape = (x.shape[0], *counts, *size, x.shape[3])
    return Symbol("windows", (x,), shape, x.kind, (size, stride))


def scatter_add(rows: Symbol, indices: Symbol, count: int) -> Symbol:
    """`count` rows of zeros, with each of `rows` added to the one that its index names."""
    return Symbol("scatter_add", (rows, indices), (count, *rows.shape[1:]), rows.kind)


PRIMITIVES: dict[str, Callable[..., Symbol]] = {
    function.__name__: function for function in (erf, pad, windows, scatter_add)
}
