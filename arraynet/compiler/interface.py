"""What a back end offers: state that stays with it, and programs that loop over batches."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

from arraynet.arrays import Array, Arrays, Shape
from arraynet.compiler.graph import Graph

STATE = "state:"
"""A graph's inputs and outputs with this prefix are state. The others are feeds and results."""


class Feed(NamedTuple):
    """An array from outside, and the part of it that one step sees."""

    array: Array
    dtype: str
    """What the values are converted to."""
    part: Literal["rows", "whole", "number"] = "rows"
    """A batch of its rows, all of it, or (from a NumPy vector) one Python number per step."""

    def form(self) -> tuple[Any, ...]:
        """All that a program depends on."""
        array = self.array
        shape = array.shape if self.part == "whole" else array.shape[1:]
        return self.dtype, self.part, array.dtype, shape, array.strides[1:]

    def step_shape(self, rows: int) -> Shape:
        shape = tuple(self.array.shape)
        return {"rows": (rows, *shape[1:]), "whole": shape, "number": ()}[self.part]


class Steps(NamedTuple):
    """Consecutive batches of equal size."""

    rows: int
    repeats: int = 1
    start: int = 0
    """The position of the first batch's first row."""
    order: Array | None = None
    """Which row stands at each position, if they are shuffled."""
    exchange: Callable[[Array], None] | None = None
    """Called on this thread with the vector of each "exchange" node in turn, to change in place."""


class CompileError(ValueError):
    """A model cannot be compiled. The message names the part at fault, and the cause."""


class NotFiniteError(ValueError):
    """Data held NaN or infinity. If a feed did, the step that met it has changed no state."""


class Program(Protocol):
    """A graph, compiled for the state of one machine and for feeds of one form."""

    def run(self, feeds: Mapping[str, Feed], steps: Steps) -> Arrays:
        """Run the steps, and join each result along its first axis. A scalar counts as one row.

        A position past the end of the rows repeats the last one.
        """


@runtime_checkable
class Bindable(Protocol):
    """A program that can be told about its feeds once, for many runs."""

    def bind(self, feeds: Mapping[str, Feed], steps: Steps) -> Callable[[], Arrays]:
        """Each call reads these arrays afresh, and overwrites the results of the last."""


class Machine(Protocol):
    """Holds state, as arrays and Python ints, in the form that its programs work on in place."""

    def __init__(self, state: Mapping[str, Any]) -> None: ...

    @staticmethod
    def block_rows(width: int) -> int:
        """How many independent rows a step should take, if each grows to `width` elements."""

    def read(self) -> dict[str, Any]:
        """Copies of all the state."""

    def read_later(self) -> tuple[Callable[[], dict[str, Any]], bool]:
        """What `read` gives now, for when it is wanted, and whether it is known to be finite."""

    def counter(self, name: str) -> int:
        """One of the Python ints, without the cost of reading the rest."""

    def write(self, values: Mapping[str, Any]) -> None:
        """Replace some of the state with values of the same shapes and dtypes."""

    def load(self, graph: Graph, feeds: Mapping[str, Feed]) -> Program:
        """Compile a graph, for feeds with the dtypes, row shapes and strides of these."""
