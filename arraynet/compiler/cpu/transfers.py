"""Kernels that copy: from the caller's arrays, to new ones, and between layouts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from arraynet.compiler.cpu.calls import FAULT, NOT_FINITE, Caller, Context
from arraynet.compiler.cpu.ir import BITS, KINDS, Function, Value
from arraynet.compiler.cpu.layout import ITEMSIZES, LINE, STORED, column_offset
from arraynet.compiler.cpu.operations import astype
from arraynet.compiler.cpu.target import Target
from arraynet.compiler.matrices import Access, Matrix
from arraynet.compiler.passes import Pass

_ROWS_AHEAD = 8
_QUAD = 16
"""Bytes. Shuffles are cheap within such a part of a vector, and dear across parts."""


def _along_row(
    left: Value,
    right: Value,
    lanes: int,
    copy: Callable[[Value, int], None],
) -> None:
    """Copy in vectors and then singly, since nothing may be touched past the end of the row."""
    cut = right - ((right - left) & (lanes - 1))
    for start, stop, width in [(left, cut, lanes)] + [(cut, right, 1)] * (lanes > 1):
        with left.f.count(start, stop, width, maybe_empty=True) as columns:
            copy(columns.index, width)


def _load_any(address: Value, source: str, kind: str, lanes: int) -> Value:
    """Values of any NumPy dtype for real numbers, as `kind`."""
    dtype = np.dtype(source)
    if source in ("float32", "float64"):
        return astype(address.load(KINDS[source], lanes), kind)
    bits = address.load(f"i{8 * dtype.itemsize}", lanes)
    if source == "float16":
        return astype(_from_half(bits.convert("zext", "i32")), kind)
    return astype(bits.differs(0) if source == "bool" else bits, kind, signed=dtype.kind == "i")


def _from_half(bits: Value) -> Value:
    """Not every processor has an instruction for this."""
    size = bits & 0x7FFF
    widened = (size << 13) + ((127 - 15) << 23)
    normal = widened.unless(size > 0x7BFF, widened | 0x7F800000).convert("bitcast", "float")
    value = normal.unless(size < 0x400, size.convert("sitofp", "float") * 2.0**-24)
    return value.unless(bits > 0x7FFF, -value)


class FeedKernel(NamedTuple):
    """Gathers and converts one step's rows, and reports any value that is not finite."""

    source: str
    dtype: str
    consecutive: bool

    def emit(self, f: Function, target: Target) -> None:
        top, bottom, left, right, binding, table, out, out_row, out_panel, fault = f.arguments(10)
        array, row_bytes, last, start, advance, order = map(binding.word, range(6))
        kind, itemsize = KINDS[STORED[self.dtype]], np.dtype(self.source).itemsize
        # With no order to read, any address will do for a load whose result is ignored.
        shuffled = order.differs(0)

        def row_at(position: Value) -> Value:
            position = position.intrinsic("umin", last)
            listed = (
                binding.unless(shuffled, order + position * 4).load("i32").convert("zext", "i64")
            )
            return array + position.unless(shuffled, listed.intrinsic("umin", last)) * row_bytes

        def copy(column: Value, lanes: int) -> None:
            offset = column * itemsize if self.consecutive else table.word(column)
            if lanes > 1 or not self.consecutive:
                (ahead + offset).prefetch()
            value = _load_any(source + offset, self.source, kind, lanes)
            (target_row + column_offset(column, out_panel, self.dtype)).store(value)
            if value.is_real and "float" in self.source:
                bad = (value - value).differs(0)
                if lanes > 1:
                    bad = f.value(f"i{lanes}", 1, f"bitcast {bad} to i{lanes}").differs(0)
                with f.when(bad):
                    fault.store(f.constant(NOT_FINITE))

        first = start + advance * f.second
        with f.count(top, bottom) as rows:
            source, ahead = row_at(first + rows.index), row_at(first + rows.index + _ROWS_AHEAD)
            if self.consecutive:
                (ahead + (right - 1) * itemsize).prefetch()
            target_row = out + rows.index * out_row
            _along_row(left, right, LINE * 8 // BITS[kind] if self.consecutive else 1, copy)


class MoveKernel(NamedTuple):
    """Copies an access to a matrix, or to the part of an outside array for this step."""

    dtype: str
    consecutive: bool
    drains: bool

    def emit(self, f: Function, target: Target) -> None:
        top, bottom, left, right, source, row_table, columns = f.arguments(7)
        out, out_row, out_panel, step_bytes = f.arguments(4)
        if self.drains:
            out = out.load() + step_bytes * f.second
        kind = KINDS[STORED[self.dtype]]
        out_kind = "i8" if self.drains and self.dtype == "bool" else kind

        def copy(column: Value, lanes: int) -> None:
            # `columns` is the size of a panel, or else a table of offsets.
            offset = (
                column_offset(column, columns, self.dtype)
                if self.consecutive
                else columns.word(column)
            )
            value = (source_row + offset).load(kind, lanes).convert("trunc", out_kind)
            place = column_offset(column, out_panel, self.dtype, BITS[out_kind] // 8)
            (target_row + place).store(value)

        with f.count(top, bottom) as rows:
            source_row, target_row = source + row_table.word(rows.index), out + rows.index * out_row
            _along_row(left, right, LINE * 8 // BITS[kind] if self.consecutive else 1, copy)


class TransposeKernel(NamedTuple):
    dtype: str

    def emit(self, f: Function, target: Target) -> None:
        top, bottom, left, right, source, source_panel, out, out_panel = f.arguments(8)
        itemsize, kind = ITEMSIZES[self.dtype], KINDS[STORED[self.dtype]]
        lanes, side = min(target.lanes(itemsize), 8), _QUAD // itemsize
        with f.count(left, right, lanes) as columns:
            lines = [(columns.index + i).intrinsic("smin", right - 1) * LINE for i in range(lanes)]
            target_column = out + column_offset(columns.index, out_panel, self.dtype)
            with f.count(top, bottom, side) as rows:
                start = source + column_offset(rows.index, source_panel, self.dtype)
                quads = [(start + line).load(kind, side) for line in lines]
                while len(quads) > side:
                    pairs = (quads[i::side][:2] for i in range(len(quads)) if i // side % 2 == 0)
                    quads = [a.shuffle(b, range(2 * a.lanes)) for a, b in pairs]
                for i, vector in enumerate(_transposed_quads(quads)):
                    with f.when(rows.index + i < bottom):
                        (target_column + (rows.index + i) * LINE).store(vector)


def _transposed_quads(vectors: list[Value]) -> list[Value]:
    """Transpose the square that each quad forms with those of the other vectors."""
    side, lanes = len(vectors), vectors[0].lanes
    half = side // 2
    low = [q + i + b for q in range(0, lanes, side) for i in range(half) for b in (0, lanes)]
    for _ in range(side.bit_length() - 1):
        vectors = [
            vectors[i].shuffle(vectors[i + half], [pick + shift for pick in low])
            for i in range(half)
            for shift in (0, half)
        ]
    return vectors


def _strides(each: Pass, result: Matrix, context: Context) -> tuple[int, int]:
    """From row to row and from panel to panel of a pass's result, which may be one long row."""
    if result.shape == each.domain:
        return LINE, context.layout(result).panel_bytes
    return each.domain[1] * ITEMSIZES[result.dtype], LINE


def feed_calls(each: Pass, context: Context) -> Caller:
    (result,) = each.results
    form = context.forms[result.attr]
    offsets = form.offsets()
    consecutive = bool((np.diff(offsets) == np.dtype(form.dtype).itemsize).all())
    kernel = FeedKernel(form.dtype, result.dtype, consecutive)
    source = context.bindings[result], 0 if consecutive else context.table(offsets)
    strides = _strides(each, result, context)
    return lambda tile, locate: [(kernel, (*tile, *source, locate(result), *strides, FAULT))]


def move_from(
    read: Access, context: Context, *, drains: bool = False
) -> tuple[MoveKernel, tuple[int, int]]:
    """The kernel that copies this access, and the two words that follow its source's address."""
    source, consecutive = read.source, read.along_row == "consecutive"
    panel_bytes = context.layout(source).panel_bytes
    columns = panel_bytes if consecutive else context.offsets(source, read.columns)
    kernel = MoveKernel(source.dtype, consecutive, drains)
    return kernel, (context.offsets(source, read.rows), columns)


def move_calls(each: Pass, context: Context) -> Caller:
    (read,), (result,) = each.reads, each.results
    source, drains = read.source, each.kind == "drain"
    if not drains and read.along_row != "consecutive" and read.transposes:
        transpose = TransposeKernel(source.dtype)
        in_panel, out_panel = (context.layout(m).panel_bytes for m in (source, result))
        return lambda tile, locate: [
            (transpose, (*tile, locate(source), in_panel, locate(result), out_panel))
        ]
    kernel, tables = move_from(read, context, drains=drains)
    if drains:
        itemsize, (rows, width) = np.dtype(result.dtype).itemsize, each.domain
        panel = context.layout(source).panel_width * itemsize
        out = context.bindings[result], width * itemsize, panel, rows * width * itemsize
        return lambda tile, locate: [(kernel, (*tile, locate(source), *tables, *out))]
    strides = _strides(each, result, context)
    return lambda tile, locate: [
        (kernel, (*tile, locate(source), *tables, locate(result), *strides, 0))
    ]
