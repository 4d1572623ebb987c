"""Gathers elementwise work and reductions into as few passes over memory as it can."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter

from arraynet.compiler.graph import ELEMENTWISE, REDUCTIONS
from arraynet.compiler.matrices import UNSTORED, Access, Matrix
from arraynet.compiler.passes import Body, Instruction, Pass

_POINTWISE = ELEMENTWISE | {"multiply_add", "copy"}
_IN_LOOPS = _POINTWISE | {*REDUCTIONS, "assign"}
_AT_HAND = ("state", "number", "table", *UNSTORED)
_COSTLY = ("exp", "expm1", "log", "log1p", "tanh", "sqrt", "sin", "cos", "erf", "divide", "pow")
_WORTH_STORING = 8
"""A value that takes this many operations is stored for later loops, and not computed again."""


def fuse(sinks: list[Matrix]) -> list[Pass]:
    """Passes that compute the sinks, in an order in which they can run."""
    return _guard_state(_Fusion(sinks).passes())


def _reach(starts: Iterable[Matrix], follow: Callable[[Access], bool]) -> list[Matrix]:
    found = set(starts)
    waiting = list(found)
    while waiting:
        for read in waiting.pop().inputs:
            if read.source not in found and follow(read):
                found.add(read.source)
                waiting.append(read.source)
    return sorted(found, key=attrgetter("serial"))


def _inlines(read: Access) -> bool:
    """Whether a loop could compute this input on the spot."""
    return read.plain and read.source.op in _POINTWISE


class _Fusion:
    """A root is a matrix that must reach memory. Its level counts the trips through memory
    before it, so roots of one level are independent, or else can share a loop.
    """

    def __init__(self, sinks: list[Matrix]) -> None:
        matrices = _reach(sinks, lambda read: True)
        self._stored = {m for m in matrices if m.op not in _POINTWISE}
        levels: dict[Matrix, float] = {}
        for matrix in matrices:
            levels[matrix] = math.inf if matrix.op == "assign" else 0
            for read in matrix.inputs:
                apart = not (matrix.op in _IN_LOOPS and _inlines(read))
                levels[matrix] = max(levels[matrix], levels[read.source] + apart)
                if apart:
                    self._stored.add(read.source)
        self._roots: dict[float, list[Matrix]] = defaultdict(list)
        for matrix in matrices:
            if matrix in self._stored and matrix.op not in _AT_HAND:
                self._roots[levels[matrix]].append(matrix)
        self._placed: set[Matrix] = set()

    def passes(self) -> list[Pass]:
        homes: list[list[Matrix]] = []
        for _, roots in sorted(self._roots.items()):
            homes += [[root] for root in roots if root.op not in _IN_LOOPS]
            for related in self._related([root for root in roots if root.op in _IN_LOOPS]):
                homes += [self._place(together) for together in _by_reduction(related)]
        # Only now is it known what each loop must store for later ones.
        return [self._pass([m for m in home if m in self._stored]) for home in homes]

    def _unplaced(self, roots: list[Matrix]) -> list[Matrix]:
        return _reach(roots, lambda read: _inlines(read) and read.source not in self._placed)

    def _related(self, roots: list[Matrix]) -> Iterator[list[Matrix]]:
        """Roots that share a value, and so have one domain."""
        leaders: dict[Matrix, Matrix] = {}

        def leader(matrix: Matrix) -> Matrix:
            while matrix in leaders:
                leaders[matrix] = matrix = leaders.get(leaders[matrix], leaders[matrix])
            return matrix

        for matrix in self._unplaced(roots):
            for read in matrix.inputs:
                shared = read.plain and read.source.op not in ("number", *UNSTORED)
                if shared and leader(read.source) is not leader(matrix):
                    leaders[leader(read.source)] = leader(matrix)
        families = defaultdict(list)
        for root in roots:
            families[leader(root)].append(root)
        return iter(families.values())

    def _place(self, roots: list[Matrix]) -> list[Matrix]:
        """Make one loop the home of `roots`, and of all they need that has none yet."""
        home = self._unplaced(roots)
        for read in (read for matrix in home for read in matrix.inputs):
            if read.source in self._placed and not self._cheap(read.source):
                self._stored.add(read.source)
        self._placed.update(home)
        return home

    def _cheap(self, matrix: Matrix) -> bool:
        """Whether computing this again takes little, and reads no more than storing it would."""
        work = _reach([matrix], lambda read: _inlines(read) and read.source not in self._stored)
        cost = sum(_WORTH_STORING if m.op in _COSTLY else 1 for m in work)
        reads = (read for m in work for read in m.inputs if read.source.op not in UNSTORED)
        large = {r.source for r in reads if r.source.shape[0] > 1 and r.source in self._stored}
        return cost < _WORTH_STORING and len(large) <= 1

    def _pass(self, results: list[Matrix]) -> Pass:
        first = results[0]
        if first.op not in _IN_LOOPS:
            group = first.attr if first.op == "product" else None
            return Pass(first.op, first.domain, list(first.inputs), results, group=group)
        work = _reach(results, lambda read: _inlines(read) and read.source not in self._stored)
        return _loop(work, results)


def _by_reduction(roots: list[Matrix]) -> list[list[Matrix]]:
    """A loop reduces in one direction. The first also takes the roots that are no reductions."""
    directions = defaultdict(list)
    for root in roots:
        if root.op in REDUCTIONS:
            directions[root.attr].append(root)
    loops = [directions[group] for group in sorted(directions)] or [[]]
    loops[0] += [root for root in roots if root.op not in REDUCTIONS]
    return loops


def _loop(work: list[Matrix], results: list[Matrix]) -> Pass:
    instructions: list[Instruction] = []
    reads: list[Access] = []
    values: dict[Matrix, int] = {}

    def add(instruction: Instruction) -> int:
        instructions.append(instruction)
        return len(instructions) - 1

    def value_of(read: Access) -> int:
        source = read.source
        if read.plain and source in values:
            return values[source]
        if source.op == "literal":
            return add(Instruction("literal", source.dtype, (), source.attr))
        reads.append(read)
        value = add(Instruction("read", source.dtype, (), len(reads) - 1))
        # Numbers are not shared, or the code would depend on which of them happen to be equal.
        if read.plain and source.op != "number":
            values[source] = value
        return value

    for matrix in work:
        arguments = tuple(value_of(read) for read in matrix.inputs)
        computes = matrix.op in _POINTWISE and matrix.op != "copy"
        values[matrix] = (
            add(Instruction(matrix.op, matrix.dtype, arguments)) if computes else arguments[0]
        )
    writes = tuple((values[result], REDUCTIONS.get(result.op)) for result in results)
    group = next((result.attr for result in results if result.op in REDUCTIONS), None)
    targets = [result.attr if result.op == "assign" else result for result in results]
    return Pass("loop", results[0].domain, reads, targets, Body(tuple(instructions), writes), group)


def _guard_state(passes: list[Pass]) -> list[Pass]:
    """State is assigned in place, so only the loop that assigns an element may then read it.

    Any other assigning loop reads from a copy.
    """
    last = [each for each in passes if each.assigns]
    writers = {state: each for each in last for state in each.results if state.op == "state"}
    copies: dict[Matrix, Matrix] = {}
    for each in last:
        for i, read in enumerate(each.reads):
            state = read.source
            if state in writers and not (read.plain and writers[state] is each):
                copy = Matrix("move", (Access(state),), state.shape, state.dtype)
                each.reads[i] = Access(copies.setdefault(state, copy), read.rows, read.columns)
    moves = [Pass("move", copy.shape, list(copy.inputs), [copy]) for copy in copies.values()]
    return moves + passes
