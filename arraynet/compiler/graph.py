"""A traced function: array operations in the order in which they were written.

Where the Array API has an operation, a node takes its name. Besides the elementwise ones:

| op | attr | value |
| --- | --- | --- |
| input | name | an argument |
| number | index | a floating-point scalar, from `Graph.numbers` |
| literal | value | a whole number or a boolean |
| table | bytes | a constant array |
| arange | | 0, 1, 2, ... |
| reshape, broadcast_to | | the input in the node's shape |
| permute_dims | axes | |
| slice | a `range` for each axis | |
| concat | axis | |
| pad | (before, after) for each axis | the first input, surrounded by the second, a scalar |
| windows | (size, stride), each a pair | images as (row, down, across, height, width, channel) |
| take | axis | the first input at the indices in the second, a vector |
| scatter_add | | zeros, plus each row of the first input at its index in the second |
| sum, max, min | axes | the input without these axes |
| exchange | | the inputs, flattened and joined, after `Steps.exchange` has changed them |
| matmul | | the product of two stacks of matrices, which broadcast |
"""

from typing import Any, NamedTuple

import numpy as np

from arraynet.arrays import Array, Shape

DTYPES = ("bool", "int32", "int64", "float32", "float64")

REAL_FUNCTIONS = ("exp", "expm1", "log", "log1p", "tanh", "sqrt", "sin", "cos", "erf")
ROUNDINGS = ("floor", "ceil", "trunc", "round")
COMPARISONS = ("less", "less_equal", "equal", "not_equal")
ELEMENTWISE = frozenset(
    (
        *REAL_FUNCTIONS,
        *ROUNDINGS,
        *COMPARISONS,
        *("negative", "abs", "add", "subtract", "multiply", "divide", "pow"),
        *("maximum", "minimum", "floor_divide", "remainder"),
        *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift"),
        *("where", "astype"),
    )
)
"""Their inputs broadcast and, but for the condition of `where`, have one dtype."""
REDUCTIONS = {"sum": "add", "max": "maximum", "min": "minimum"}
"""Each with the operation that it repeats."""


class TraceError(Exception):
    """The code does something that a graph cannot hold."""


class Node(NamedTuple):
    op: str
    inputs: tuple[int, ...]
    """Positions in `Graph.nodes`."""
    shape: Shape
    dtype: str
    attr: Any = None

    def table(self) -> Array:
        return np.frombuffer(self.attr, self.dtype).reshape(self.shape)


class Structure(NamedTuple):
    """All of a graph that compiled code depends on. It can be hashed and compared."""

    nodes: tuple[Node, ...]
    """Each comes after its inputs, is used, and differs from all others."""
    outputs: tuple[tuple[str, int], ...]


class Graph(NamedTuple):
    structure: Structure
    numbers: tuple[float, ...]
    """Kept apart, so that a change of a rate or a decay needs no new code."""
