"""Chooses the axis along which each large product of a training step is cut.

Each line of memory that one core writes and another reads costs time at every step. How much
depends on the cuts of both passes, so the choices are made together, on an estimate for two cores.
"""

import math
from collections import defaultdict

from arraynet.compiler.matrices import Axis, Matrix
from arraynet.compiler.passes import PANEL, Pass

_LARGE = 1 << 16
"""Multiplications. A smaller product is cut in whichever way lets it join its neighbours."""
_CYCLES_PER_CROSSING = 12
_OTHER: dict[Axis, Axis] = {"rows": "columns", "columns": "rows"}


def product_cuts(passes: list[Pass]) -> dict[Pass, Axis]:
    large = [each for each in passes if each.kind == "product" and each.work >= _LARGE]
    if not large or not any(each.assigns for each in passes):
        return {}
    estimate = _Estimate(passes)
    best = min((estimate.improved(axis) for axis in _OTHER), key=lambda c: estimate.of(passes, c))
    return {each: best[each] for each in large}


class _Estimate:
    def __init__(self, passes: list[Pass]) -> None:
        self._splits = {each: each.splits() for each in passes}
        self._makers = {result: each for each in passes for result in each.results}
        self._readers: dict[Matrix, list[tuple[Pass, int]]] = defaultdict(list)
        families = {each: [each] for each in passes}
        for each in passes:
            for position, read in enumerate(each.reads):
                self._readers[read.source].append((each, position))
                maker = self._makers.get(read.source, each)
                alike = each.kind == "loop" and read.plain and maker.domain == each.domain
                if alike and families[maker] is not families[each]:
                    families[maker] += families[each]
                    families |= dict.fromkeys(families[each], families[maker])
        self._families = [f for each, f in families.items() if f[0] is each and each.domain[0] > 1]
        """Passes over the same elements, such as a layer's forward and backward ones."""

    def improved(self, start: Axis) -> dict[Pass, Axis]:
        """From one axis for all, turn a family at a time for as long as that helps."""
        cuts = self._cut(list(self._splits), start)
        for family in self._families * 2:
            options = [self._cut(family, axis) for axis in (start, _OTHER[start])]
            costs = []
            for option in options:
                cuts |= option
                costs.append(self.of(family, cuts))
            cuts |= options[costs.index(min(costs))]
        return cuts

    def _cut(self, passes: list[Pass], axis: Axis) -> dict[Pass, Axis]:
        return {each: axis if axis in self._splits[each] else _OTHER[axis] for each in passes}

    def of(self, passes: list[Pass], cuts: dict[Pass, Axis]) -> float:
        """The cycles that depend on how these passes are cut."""
        touched = dict.fromkeys(
            matrix for each in passes for matrix in (*each.results, *(r.source for r in each.reads))
        )
        lines = sum(_lines(m) * self._crossing(m, cuts) for m in touched if m.shape[0] > 1)
        return lines * _CYCLES_PER_CROSSING + sum(_cycles(each, cuts[each]) for each in passes)

    def _crossing(self, matrix: Matrix, cuts: dict[Pass, Axis]) -> float:
        """The fraction of a matrix that is read by a core that did not write it."""
        if (maker := self._makers.get(matrix)) is None:
            return 0
        made = maker.result_axis(matrix, cuts[maker])
        needs = {each.source_axis(i, cuts[each]) for each, i in self._readers[matrix]}
        return 1 if None in needs else 0 if needs <= {made} else 0.5


def _lines(matrix: Matrix) -> int:
    return matrix.shape[0] * math.ceil(matrix.shape[1] / PANEL) * (1 + ("64" in matrix.dtype))


def _cycles(each: Pass, axis: Axis) -> float:
    """Of the core with the larger part."""
    height, width = each.domain[0], math.ceil(each.domain[1] / PANEL)
    rows, panels = (height / 2, width) if axis == "rows" else (height, math.ceil(width / 2))
    # A product that is one panel wide spends more on loads than on arithmetic.
    return rows * max(panels, 1.3) * (each.depth / 2 + 2) * (1 + ("64" in each.results[0].dtype))
