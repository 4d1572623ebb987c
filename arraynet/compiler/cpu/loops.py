"""Kernels for fused elementwise work and reductions."""

import math
from typing import Literal, NamedTuple

from arraynet.compiler.cpu.calls import Call, Caller, Context, Locate, Tile
from arraynet.compiler.cpu.ir import BITS, KINDS, Function, Value
from arraynet.compiler.cpu.layout import ITEMSIZES, LINE, column_offset, load, store
from arraynet.compiler.cpu.operations import OPERATIONS, astype
from arraynet.compiler.cpu.target import Target
from arraynet.compiler.matrices import ACROSS, Access, Matrix
from arraynet.compiler.passes import Body, Pass

_MANY_ROWS = 256


class _Read(NamedTuple):
    op: Literal["stored", "number", "arange"]
    dtype: str
    rows: Literal["same", "lines", "table"]
    consecutive: bool
    """Along a row. Otherwise all its elements are the same."""


class LoopKernel(NamedTuple):
    """Arguments: the tile, the group size, three words for each read and two for each result."""

    body: Body
    reads: tuple[_Read, ...]
    lanes: int
    across: bool

    def emit(self, f: Function, target: Target) -> None:
        emitter = _Emitter(self, f)
        (emitter.row_by_row if self.across else emitter.column_by_column)()


def loop_calls(each: Pass, context: Context) -> Caller:
    kernel = LoopKernel(
        each.body, tuple(map(_form, each.reads)), _lanes(each, context.target), each.group == ACROSS
    )
    operands: list[tuple[Matrix, int, tuple[int, ...]]] = []
    for read, form in zip(each.reads, kernel.reads, strict=True):
        source, start, table = read.source, 0, 0
        layout = context.layout(source)
        if not read.plain:
            offsets = read.rows if form.op == "arange" else layout.offsets(read.rows)
            start, table = (0, context.table(offsets)) if form.rows == "table" else (offsets[0], 0)
        operands.append((source, int(start), (table, layout.panel_bytes)))
    operands += [(result, 0, (context.layout(result).panel_bytes,)) for result in each.results]

    def calls(tile: Tile, locate: Locate) -> list[Call]:
        words = [*tile, each.group or 0]
        for matrix, start, rest in operands:
            words += (start if matrix.op == "arange" else locate(matrix) + start, *rest)
        return [(kernel, words)]

    return calls


def _form(read: Access) -> _Read:
    source = read.source
    if source.op == "number":
        return _Read("number", source.dtype, "same", False)
    rows: Literal["same", "lines", "table"] = "same"
    if read.plain and source.op != "arange":
        rows = "lines"
    elif (read.rows != read.rows[0]).any():
        rows = "table"
    op: Literal["stored", "arange"] = "arange" if source.op == "arange" else "stored"
    return _Read(op, source.dtype, rows, read.along_row == "consecutive")


def _lanes(each: Pass, target: Target) -> int:
    """Two vectors at a time hide the latency of a running sum. A loop stays within one line."""
    rows, columns = each.domain
    itemsize = max(ITEMSIZES[instruction.dtype] for instruction in each.body.instructions)
    native = target.lanes(itemsize)
    if columns == 1:
        return 1
    # A narrower kernel is one more to compile, so it must earn its place.
    if columns <= native and (each.group == ACROSS or rows >= _MANY_ROWS):
        return native
    return min(2 * native, LINE // itemsize)


def _neutral(f: Function, combine: str, kind: str, lanes: int) -> Value:
    largest = math.inf if kind in ("float", "double") else 2 ** (BITS[kind] - 1) - 1
    return f.constant({"add": 0, "minimum": largest, "maximum": -largest - 1}[combine], kind, lanes)


class _Emitter:
    def __init__(self, kernel: LoopKernel, f: Function) -> None:
        self.kernel, self.f, self.lanes = kernel, f, kernel.lanes
        self.top, self.bottom, self.left, self.right, self.group = f.arguments(5)
        self.sources = [f.arguments(3) for _ in kernel.reads]
        instructions, writes = kernel.body
        self.results = [(instructions[i].dtype, f.arguments(2)) for i, _ in writes]
        self.reductions = [(n, i, combine) for n, (i, combine) in enumerate(writes) if combine]
        self.zeros = [
            _neutral(f, combine, KINDS[instructions[i].dtype], self.lanes)
            for _, i, combine in self.reductions
        ]
        self.addresses = [address for address, _, _ in self.sources]
        self.values: dict[int, Value] = {}
        """Of the reads that the loops entered so far have settled."""
        self._settle(row_known=False, column_known=False)

    def column_by_column(self) -> None:
        f = self.f
        group = self.group if self.reductions else self.bottom - self.top
        first_group = self.top.op("udiv", group)
        with f.count(self.left, self.right, self.lanes) as columns:
            self._enter_column(columns.index)
            self._settle(row_known=False, column_known=True)
            targets = [self._in_column(n, columns.index) for n in range(len(self.results))]
            with f.count(self.top, self.bottom, group, [first_group]) as groups:
                with f.count(groups.index, groups.index + group, 1, self.zeros) as rows:
                    self._enter_row(rows.index)
                    values = self._compute([target + rows.index * LINE for target in targets])
                    rows.values = self._accumulate(rows.values, values)
                for (n, _, _), total in zip(self.reductions, rows.values, strict=True):
                    store(targets[n] + groups.values[0] * LINE, total)
                groups.values = [groups.values[0] + 1]

    def row_by_row(self) -> None:
        f = self.f
        with f.count(self.top, self.bottom) as rows:
            self._enter_row(rows.index)
            self._settle(row_known=True, column_known=False)
            with f.count(self.left, self.right, self.lanes, self.zeros) as columns:
                column, line = columns.index, rows.index * LINE
                self._enter_column(column)
                values = self._compute(
                    [self._in_column(n, column) + line for n in range(len(self.results))]
                )
                remaining = (self.right - column).convert("trunc", "i32").splat(self.lanes)
                real = f.lane_numbers(self.lanes) < remaining
                columns.values = self._accumulate(columns.values, values, real)
            for (n, _, combine), total in zip(self.reductions, columns.values, strict=True):
                dtype, (address, _) = self.results[n]
                store(address + rows.index * ITEMSIZES[dtype], total.fold(OPERATIONS[combine]))

    def _in_column(self, result: int, column: Value) -> Value:
        dtype, (address, panel_bytes) = self.results[result]
        return address + column_offset(column, panel_bytes, dtype)

    def _enter_column(self, column: Value) -> None:
        for n, read in enumerate(self.kernel.reads):
            if read.op == "arange" and read.consecutive:
                self.addresses[n] += column
            elif read.consecutive:
                self.addresses[n] += column_offset(column, self.sources[n][2], read.dtype)

    def _enter_row(self, row: Value) -> None:
        for n, read in enumerate(self.kernel.reads):
            if read.rows != "same":
                self.addresses[n] += (
                    row * LINE if read.rows == "lines" else self.sources[n][1].word(row)
                )

    def _settle(self, *, row_known: bool, column_known: bool) -> None:
        """Load what no inner loop changes."""
        for n, read in enumerate(self.kernel.reads):
            known = (row_known or read.rows == "same") and (column_known or not read.consecutive)
            if known and n not in self.values:
                self.values[n] = self._load(read, self.addresses[n])

    def _load(self, read: _Read, address: Value) -> Value:
        if read.op == "arange":
            first = address.convert("trunc", "i32").splat(self.lanes)
            return first + self.f.lane_numbers(self.lanes) if read.consecutive else first
        if read.consecutive:
            return load(address, read.dtype, self.lanes)
        return load(address, read.dtype).splat(self.lanes)

    def _compute(self, targets: list[Value]) -> list[Value]:
        """Every load comes before every store, since state is assigned in place."""
        self._settle(row_known=True, column_known=True)
        instructions, writes = self.kernel.body
        values: list[Value] = []
        for op, dtype, positions, attr in instructions:
            arguments = [values[position] for position in positions]
            if op == "read":
                value = self.values[attr]
            elif op == "literal":
                value = self.f.constant(attr, KINDS[dtype], self.lanes)
            elif op == "astype":
                value = astype(arguments[0], KINDS[dtype])
            elif op in ("maximum", "minimum"):
                second = instructions[positions[1]]
                is_number = second.op == "read" and self.kernel.reads[second.attr].op == "number"
                value = OPERATIONS[op](*arguments, b_is_number=is_number)
            else:
                value = OPERATIONS[op](*arguments)
            values.append(value)
        for (position, combine), target in zip(writes, targets, strict=True):
            if combine is None:
                store(target, values[position])
        return values

    def _accumulate(
        self, totals: list[Value], values: list[Value], real: Value | None = None
    ) -> list[Value]:
        """`real` marks the lanes that are not past the last column."""
        return [
            OPERATIONS[combine](total, zero.unless(real, values[i]) if real else values[i])
            for total, zero, (_, i, combine) in zip(
                totals, self.zeros, self.reductions, strict=True
            )
        ]
