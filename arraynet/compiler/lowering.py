"""From a traced graph to operations on matrices."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from arraynet.arrays import Array, Shape
from arraynet.compiler.graph import ELEMENTWISE, REDUCTIONS, Node, Structure
from arraynet.compiler.interface import STATE
from arraynet.compiler.matrices import ACROSS, UNSTORED, Access, Matrix
from arraynet.compiler.passes import PANEL
from arraynet.compiler.views import View, matrix_shape

_LONG = 1024
"""A sum of more terms is done in parts, which threads can share and which round less."""
_MOST_PARTIAL_PRODUCTS = 16
_NARROW = 4
_SMALL_MATRIX = 256
"""Multiplications."""


def lower(structure: Structure) -> list[Matrix]:
    """The assignments and drains of a graph, from which all its other matrices are reached."""
    lowering = _Lowering(structure)
    sinks = []
    for name, position in structure.outputs:
        view = lowering.views[position]
        dtype = view.source.dtype
        if name.startswith(STATE):
            value, state = lowering.readable(view), lowering.state(name, view.shape, dtype)
            sinks.append(Matrix("assign", (value,), value.shape, dtype, state))
        else:
            value = lowering.stored(view)
            sinks.append(Matrix("drain", (value,), value.shape, dtype, name))
    return sinks


class _Lowering:
    def __init__(self, structure: Structure) -> None:
        self._nodes = structure.nodes
        self._uses = Counter(position for node in self._nodes for position in node.inputs)
        self._uses.update(position for _, position in structure.outputs)
        self._states: dict[str, Matrix] = {}
        self._flattened: dict[Matrix, Matrix] = {}
        self._moved: dict[Any, Matrix] = {}
        self._last_exchange: list[Access] = []
        self.views: list[View] = []
        for node in self._nodes:
            self.views.append(self._lower(node, [self.views[i] for i in node.inputs]))

    def state(self, name: str, shape: Shape, dtype: str) -> Matrix:
        return self._states.setdefault(name, Matrix("state", (), matrix_shape(shape), dtype, name))

    def _lower(self, node: Node, inputs: list[View]) -> View:
        op, shape, attr = node.op, node.shape, node.attr
        if op in ELEMENTWISE:
            return self._multiply_add(node) or self._elementwise(op, inputs, shape, node.dtype)
        if op in REDUCTIONS:
            return self._reduce(op, inputs[0], attr)
        match op:
            case "input" if attr.startswith(STATE):
                return View(self.state(attr, shape, node.dtype), shape)
            case "input":
                # What is not a matrix is held as one row, of which any view can be read.
                domain = math.prod(shape[:1]), math.prod(shape[1:])
                held = domain if len(shape) == 2 else (1, math.prod(shape))
                return View(Matrix("feed", (), held, node.dtype, attr, domain), shape)
            case "number" | "literal" | "arange":
                return View(Matrix(op, (), matrix_shape(shape), node.dtype, attr), shape)
            case "table":
                return _table(node.table())
            case "reshape":
                return self._reshape(inputs[0], shape)
            case "broadcast_to":
                return inputs[0].broadcast(shape)
            case "permute_dims":
                return inputs[0].permute(attr)
            case "slice":
                return inputs[0].pick({i: np.asarray(part) for i, part in enumerate(attr)})
            case "concat":
                return self._concat(inputs, attr, shape)
            case "pad":
                return self._embed(inputs[0], [before for before, _ in attr], inputs[1], shape)
            case "windows":
                return self._windows(inputs[0], *attr)
            case "take":
                return self._take(inputs[0], inputs[1], attr)
            case "scatter_add":
                return self._by_index("scatter", inputs[0], inputs[1], shape[0])
            case "matmul":
                return self._matmul(inputs[0], inputs[1], shape)
            case "exchange":
                # Reading the last one keeps them in the same order in every process's schedule.
                reads = (*map(self.stored, inputs), *self._last_exchange)
                matrix = Matrix(op, reads, matrix_shape(shape), node.dtype, len(inputs))
                self._last_exchange = [Access(matrix)]
                return View(matrix, shape)
        raise NotImplementedError(op)

    def access(self, view: View) -> Access:
        if access := view.access():
            return access
        source = view.source
        if source not in self._flattened:
            flat = (1, math.prod(source.shape))
            self._flattened[source] = Matrix(
                "move", (Access(source),), flat, source.dtype, domain=source.shape
            )
        return self.access(view._replace(source=self._flattened[source]))

    def stored(self, view: View) -> Access:
        """An access to values that are in memory."""
        source = view.source
        if source.op in UNSTORED:
            view = view._replace(
                source=Matrix("copy", (Access(source),), source.shape, source.dtype)
            )
        return self.access(view)

    def plain(self, view: View) -> Access:
        access = self.stored(view)
        if access.plain:
            return access
        key = access.source, access.rows.tobytes(), access.columns.tobytes()
        moved = Matrix("move", (access,), access.shape, access.source.dtype)
        return Access(self._moved.setdefault(key, moved))

    def readable(self, view: View) -> Access:
        """An access that a loop can read."""
        access = self.access(view)
        return self.plain(view) if access.along_row == "scattered" else access

    def _reshape(self, view: View, shape: Shape) -> View:
        return view.reshape(shape) or View(self.plain(view).source, shape)

    def _elementwise(self, op: str, inputs: Sequence[View], shape: Shape, dtype: str) -> View:
        reads = []
        for view in inputs:
            if view.shape not in (shape, ()) and self.access(view).along_row == "scattered":
                view = View(self.plain(view).source, view.shape)  # while it is still small
            reads.append(self.readable(view if view.shape == shape else view.broadcast(shape)))
        return View(Matrix(op, tuple(reads), matrix_shape(shape), dtype), shape)

    def _multiply_add(self, node: Node) -> View | None:
        """Settled here, so that a value comes out the same in every loop that computes it."""
        if node.op not in ("add", "subtract") or not node.dtype.startswith("float"):
            return None
        for side in (1, 0):
            position, shape = node.inputs[side], node.shape
            term = self._nodes[position]
            if term.op == "multiply" and term.shape == shape and self._uses[position] == 1:
                reads = list(self.views[position].source.inputs)
                reads.append(self.readable(self.views[node.inputs[1 - side]].broadcast(shape)))
                extent, negated = matrix_shape(shape), 0 if side else 2
                if node.op == "subtract":
                    reads[negated] = Access(
                        Matrix("negative", (reads[negated],), extent, node.dtype)
                    )
                return View(Matrix("multiply_add", tuple(reads), extent, node.dtype), shape)
        return None

    def _reduce(self, op: str, view: View, axes: tuple[int, ...]) -> View:
        *leading, last = range(len(view.shape))
        kept, dropped = [i for i in leading if i not in axes], [i for i in leading if i in axes]
        shape, dtype = tuple(view.shape[i] for i in kept), view.source.dtype
        read = self.readable(view.permute([*kept, *dropped, last]))
        if dropped:
            group, result = math.prod(view.shape[i] for i in dropped), (*shape, view.shape[last])
            for part in _parts_of_sum(group):
                extent = read.shape[0] // part, read.shape[1]
                read = Access(Matrix(op, (read,), extent, dtype, part, read.shape))
            if last not in axes:
                return View(read.source, result)
        return View(Matrix(op, (read,), (1, read.shape[0]), dtype, ACROSS, read.shape), shape)

    def _matmul(self, a: View, b: View, shape: Shape) -> View:
        dtype, stack = a.source.dtype, shape[:-2]
        if len(b.shape) == 2 and dtype.startswith("float"):
            if self._better_transposed(a, b):
                flipped = self._matmul(b.permute([1, 0]), a.permute([1, 0]), shape[::-1])
                return flipped.permute([1, 0])
            if partial := self._partial_products(a, b):
                return self._reduce("sum", partial, (0,))
            reads = self.stored(a), self.plain(b)
            return View(Matrix("product", reads, matrix_shape(shape), dtype), shape)
        if dtype.startswith("float") and math.prod(shape[-2:]) * b.shape[-2] > _SMALL_MATRIX:
            return self._stacked(*(each.broadcast(stack + each.shape[-2:]) for each in (a, b)))
        # Stacks of small matrices: one loop multiplies and sums, and stores no term.
        a = self._reshape(a, (*a.shape, 1))
        b = self._reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
        terms = self._elementwise("multiply", [a, b], (*shape[:-1], *b.shape[-2:]), dtype)
        return self._reduce("sum", terms, (len(shape) - 1,))

    def _better_transposed(self, a: View, b: View) -> bool:
        """Whether `b.T @ a.T` needs no copy of an operand, and fills its vectors much better."""
        rows, columns = a.shape[0], b.shape[1]
        if len(a.shape) > 2 or columns * -(-rows // PANEL) > 0.8 * rows * -(-columns // PANEL):
            return False
        flipped = a.permute([1, 0]).access()
        return flipped is not None and flipped.plain and b.shape[0] >= PANEL

    def _stacked(self, a: View, b: View) -> View:
        shape, reads = (*a.shape[:-1], b.shape[-1]), (self.stored(a), self.plain(b))
        return View(Matrix("product", reads, matrix_shape(shape), a.source.dtype, shape[-2]), shape)

    def _partial_products(self, a: View, b: View) -> View | None:
        """A stack that sums to the product, if that has far more terms than rows or columns."""
        depth, columns = b.shape
        if len(a.shape) > 2 or depth <= max(_LONG, 16 * a.shape[0], 16 * columns):
            return None
        for count in (n for n in range(_MOST_PARTIAL_PRODUCTS, 1, -1) if depth % n == 0):
            lefts = a.reshape((a.shape[0], count, depth // count))
            # The stack must need no copy of the operand that the whole product would not.
            if lefts and ((lefts := lefts.permute([1, 0, 2])).access() or not a.access()):
                return self._stacked(lefts, self._reshape(b, (count, depth // count, columns)))
        return None

    def _embed(self, view: View, corner: Sequence[int], rest: View, shape: Shape) -> View:
        """`view`, placed at `corner` of an array that holds `rest` everywhere else."""
        nearest, inside = {}, np.ones([1] * len(shape), bool)
        for axis, (before, size) in enumerate(zip(corner, view.shape, strict=True)):
            if size < shape[axis]:
                positions = np.arange(shape[axis]) - before
                nearest[axis] = positions.clip(0, size - 1)
                along = [-1 if i == axis else 1 for i in range(len(shape))]
                inside = inside & (positions == nearest[axis]).reshape(along)
        values, held = view.pick(nearest), shape
        if len(shape) > 2 and shape[-1] <= _NARROW and not rest.shape:
            # So few columns would leave vectors nearly empty.
            held = (*shape[:-2], shape[-2] * shape[-1])
            inside = np.broadcast_to(inside, (*inside.shape[:-2], *shape[-2:]))
            inside, values = inside.reshape(*inside.shape[:-2], -1), self._reshape(values, held)
        choice = [_table(inside), values, rest]
        return self._elementwise("where", choice, held, view.source.dtype)._replace(shape=shape)

    def _concat(self, parts: list[View], axis: int, shape: Shape) -> View:
        end = parts[0].shape[axis]
        joined = parts[0].pick({axis: np.arange(shape[axis]).clip(0, end - 1)})
        for part in parts[1:]:
            corner = [end if i == axis else 0 for i in range(len(shape))]
            joined, end = self._embed(part, corner, joined, shape), end + part.shape[axis]
        return joined

    def _windows(self, view: View, size: Shape, stride: Shape) -> View:
        down, across = (
            sliding_window_view(np.arange(view.shape[1 + i]), size[i])[:: stride[i]] for i in (0, 1)
        )
        picked = view.pick({1: down.ravel(), 2: across.ravel()})
        split = (view.shape[0], *down.shape, *across.shape, view.shape[3])
        if grid := picked.reshape(split):
            return grid.permute([0, 1, 3, 2, 4, 5])
        return self._windows(View(self.plain(view).source, view.shape), size, stride)

    def _take(self, view: View, indices: View, axis: int) -> View:
        if indices.source.op == "table":
            known = indices.source.attr.ravel()[indices.start + indices.offsets()[0]]
            return view.pick({axis: known})
        order = [axis, *(i for i in range(len(view.shape)) if i != axis)]
        taken = self._by_index("gather", view.permute(order), indices, indices.shape[0])
        return taken.permute([order.index(i) for i in range(len(order))])

    def _by_index(self, op: str, view: View, indices: View, count: int) -> View:
        rows, width = view.shape[0], math.prod(view.shape[1:])
        values = self.plain(self._reshape(view, (rows, width)))
        where = self.stored(self._reshape(indices, (*indices.shape, 1)))
        matrix = Matrix(op, (values, where), (count, width), view.source.dtype)
        return View(matrix, (count, *view.shape[1:]))


def _parts_of_sum(terms: int) -> list[int]:
    """How many values to combine at each level."""
    if terms > _LONG:
        sizes = (size for size in range(_LONG // 4, 7, -1) if terms % size == 0)
        if size := next(sizes, 0):
            return [size, *_parts_of_sum(terms // size)]
    return [terms]


def _table(array: Array) -> View:
    shape = matrix_shape(array.shape)
    return View(Matrix("table", (), shape, array.dtype.name, array.reshape(shape)), array.shape)
