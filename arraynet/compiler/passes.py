"""A pass is one sweep over a matrix: the unit for which back ends generate code."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from arraynet.compiler.matrices import ACROSS, Access, Axis, Extent, Matrix

PANEL = 16
"""Columns are shared out in multiples of this."""
_FEW_ROWS = 32
_TALL = 2048


class Instruction(NamedTuple):
    op: str
    """An elementwise operation, "multiply_add", "literal" or "read"."""
    dtype: str
    arguments: tuple[int, ...]
    """Positions of earlier instructions."""
    attr: Any = None
    """A literal's value, or a position in `Pass.reads`."""


class Body(NamedTuple):
    """What a loop does at each element. It holds no shape, so like layers share their code."""

    instructions: tuple[Instruction, ...]
    writes: tuple[tuple[int, str | None], ...]
    """For each of `Pass.results`: an instruction, and the operation that reduces it, if any."""


@dataclass(eq=False)
class Pass:
    kind: str
    """Either "loop" or the op of its one result, such as "product" or "feed"."""
    domain: Extent
    reads: list[Access]
    results: list[Matrix]
    body: Body = Body((), ())  # noqa: RUF009
    group: int | None = None
    """How a loop reduces: so many consecutive rows at a time, or `ACROSS` each row.

    For a stacked product, the rows of each matrix of the result.
    """

    @property
    def assigns(self) -> bool:
        return any(result.op == "state" for result in self.results)

    @property
    def depth(self) -> int:
        """The terms in each element of a product."""
        return self.reads[0].shape[1] if self.kind == "product" else 1

    @property
    def work(self) -> int:
        return self.domain[0] * self.domain[1] * self.depth

    def extent(self, axis: Axis) -> int:
        return self.domain[axis == "columns"]

    def splits(self) -> list[Axis]:
        """The axes along which parts of the domain can usefully run apart from each other."""
        rows, columns = self.domain
        if self.kind == "product":
            by_rows = rows >= _FEW_ROWS or columns <= PANEL
            by_columns = columns > PANEL and not (by_rows and self.group)
        else:
            by_rows = self.kind != "scatter" and self.group != rows
            by_columns = self.kind not in ("feed", "exchange") and self.group != ACROSS
        if by_rows and rows > max(_TALL, 16 * columns):
            return ["rows"]  # even one panel of it would not stay in cache
        allowed: dict[Axis, bool] = {"rows": by_rows, "columns": by_columns}
        return [axis for axis in allowed if allowed[axis]]

    def source_axis(self, position: int, axis: Axis) -> Axis | None:
        """If a part along `axis` needs only the like part of this read's source: of which axis."""
        if self.kind == "exchange":
            return None
        if self.kind == "product" and axis != ("rows", "columns")[position]:
            return None
        if self.kind in ("gather", "scatter") and (position, axis) in ((0, "rows"), (1, "columns")):
            return None
        return self.reads[position].follows.get(axis)

    def result_axis(self, result: Matrix, axis: Axis) -> Axis | None:
        """If a part along `axis` gives the like part of `result`: of which axis."""
        if self.kind == "exchange":
            return None
        if result.shape == self.domain:
            return axis
        if axis == "rows":
            return "columns" if result.shape == (1, self.domain[0]) and not self.group else None
        return "columns" if result.shape[1] == self.domain[1] else None

    def describe(self) -> str:
        size = "x".join(map(str, self.domain + (self.depth,) * (self.kind == "product")))
        if self.kind in ("feed", "drain"):
            return f"{self.kind} {size}: {self.results[0].attr}"
        ops = [i.op for i in self.body.instructions if i.op not in ("read", "literal")]
        ops += [
            f"{result.op}()"
            for result in self.results
            if result.shape != self.domain and self.body.writes
        ]
        ops += [f"-> {result.attr}" for result in self.results if result.op == "state"]
        return f"{self.kind} {size}" + (f": {' '.join(ops)}" if ops else "")
