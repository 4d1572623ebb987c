"""Lets a native run pause, so that Python can combine a buffer with those of other processes."""

import ctypes
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from arraynet.arrays import Array
from arraynet.compiler.cpu.calls import FAULT, Call, Caller, Context, Locate, Tile
from arraynet.compiler.cpu.ir import Function
from arraynet.compiler.cpu.layout import ITEMSIZES, LINE, Layout
from arraynet.compiler.cpu.target import Target
from arraynet.compiler.cpu.team import NATIVE
from arraynet.compiler.cpu.transfers import move_from
from arraynet.compiler.graph import DTYPES
from arraynet.compiler.matrices import Access, Matrix
from arraynet.compiler.passes import Pass

_RAISED = 3
_run = threading.local()


class CallbackKernel(NamedTuple):
    def emit(self, f: Function, target: Target) -> None:
        (callback,) = f.arguments(1)
        f.line(f"call void {callback.pointer().text}({f.first + 8}, {f.second})")


@NATIVE  # type: ignore[untyped-decorator]
def _exchange(arguments: int, step: int) -> None:
    address, size, dtype, fault = (ctypes.c_int64 * 4).from_address(arguments)
    if _run.error:
        return  # the run goes on to the end of the step
    try:
        memory = np.ctypeslib.as_array((ctypes.c_byte * size).from_address(address))
        _run.exchange(memory.view(DTYPES[dtype]))
    except BaseException as error:  # it cannot pass through native frames
        _run.error = error
        ctypes.c_int64.from_address(fault).value = _RAISED


@contextmanager
def exchanging(exchange: Callable[[Array], None]) -> Iterator[None]:
    """Around a native run on this thread."""
    _run.exchange, _run.error = exchange, None
    try:
        yield
    finally:
        error, _run.exchange, _run.error = _run.error, None, None
    if error:
        raise error


def keep_in_panels(
    passes: list[Pass], context: Context, reserve: Callable[[int], int]
) -> tuple[dict[Pass, Pass], dict[Matrix, int]]:
    """Let matrices cross the last exchange in their own layout, and be made right in its vector.

    A sum does not depend on the order of its elements, and turning panels into rows and back
    costs as much as the message. The order follows from how the sums are read. Only after the last
    exchange is that the same in every process, whatever its number of rows.

    This gives stand-ins for the passes that change, and the addresses of the matrices that it has
    placed.
    """
    last = next((each for each in reversed(passes) if each.kind == "exchange"), None)
    if last is None:
        return {}, {}
    readers: dict[Matrix, list[tuple[Pass, int]]] = defaultdict(list)
    for each in passes:
        for position, read in enumerate(_values_read(each)):
            readers[read.source].append((each, position))
    made = {result for each in passes for result in each.results if result.op != "state"}
    (vector,), stop = last.results, 0
    stand_ins = {each: replace(each, reads=[*each.reads]) for each, _ in readers[vector]}
    stand_ins[last] = replace(last, results=[vector])
    addresses = {vector: reserve(context.layout(vector).size())}
    for given in _values_read(last):
        (rows, columns), itemsize = given.shape, ITEMSIZES[vector.dtype]
        start, stop = stop, stop + rows * columns
        if rows == 1 or start * itemsize % LINE or columns * itemsize % LINE:
            continue
        users = [(each, i) for each, i in readers[vector] if _touches(each.reads[i], start, stop)]
        if not all(_is_matrix(each.reads[i], start, given.shape) for each, i in users):
            continue
        part = Matrix("exchange", (), given.shape, vector.dtype, start)
        stand_ins[last].results.append(part)
        for each, position in users:
            stand_ins[each].reads[position] = Access(part)
        is_spare = given.plain and given.source in made and len(readers[given.source]) == 1
        for matrix in (part, given.source) if is_spare else (part,):
            context.layouts[matrix] = Layout(part.shape, part.dtype, rows * LINE)
            addresses[matrix] = addresses[vector] + start * itemsize
    return stand_ins, addresses


def _values_read(each: Pass) -> list[Access]:
    """An exchange reads the one before it only to come after it."""
    return each.reads[: each.results[0].attr] if each.kind == "exchange" else each.reads


def _touches(read: Access, start: int, stop: int) -> bool:
    first, last = read.rows.min() + read.columns.min(), read.rows.max() + read.columns.max()
    return bool(first < stop and last >= start)


def _is_matrix(read: Access, start: int, shape: tuple[int, int]) -> bool:
    """Whether this reads a vector from `start` on, as the rows of a matrix of this shape."""
    rows, columns = start + np.arange(shape[0]) * shape[1], np.arange(shape[1])
    return np.array_equal(read.rows, rows) and np.array_equal(read.columns, columns)


def exchange_calls(each: Pass, context: Context) -> Caller:
    result, *kept = each.results
    in_panels = {part.attr for part in kept}
    parts = [(read, *move_from(read, context)) for read in _values_read(each)]
    itemsize, callback = ITEMSIZES[result.dtype], ctypes.cast(_exchange, ctypes.c_void_p).value or 0

    def calls(_: Tile, locate: Locate) -> Iterator[Call]:
        start = end = locate(result)
        for read, kernel, tables in parts:
            (rows, columns), source = read.shape, locate(read.source)
            is_kept = (end - start) // itemsize in in_panels
            strides = (LINE, rows * LINE) if is_kept else (columns * itemsize, LINE)
            if source != end:
                yield kernel, (0, rows, 0, columns, source, *tables, end, *strides, 0)
            end += rows * columns * itemsize
        yield CallbackKernel(), (callback, start, end - start, DTYPES.index(result.dtype), FAULT)

    return calls
