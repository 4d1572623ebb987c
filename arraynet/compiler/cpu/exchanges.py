"""Lets a native run pause, so that Python can combine a buffer with those of other processes."""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from arraynet.arrays import Array
from arraynet.compiler.cpu.calls import FAULT, Call, Caller, Context, Locate, Tile
from arraynet.compiler.cpu.ir import Function
from arraynet.compiler.cpu.layout import ITEMSIZES, LINE
from arraynet.compiler.cpu.target import Target
from arraynet.compiler.cpu.team import NATIVE
from arraynet.compiler.cpu.transfers import move_from
from arraynet.compiler.graph import DTYPES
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


def exchange_calls(each: Pass, context: Context) -> Caller:
    (result,) = each.results
    parts = [(read, *move_from(read, context)) for read in each.reads[: result.attr]]
    itemsize, callback = ITEMSIZES[result.dtype], ctypes.cast(_exchange, ctypes.c_void_p).value or 0

    def calls(_: Tile, locate: Locate) -> Iterator[Call]:
        start = end = locate(result)
        for read, kernel, tables in parts:
            rows, columns = read.shape
            out = end, columns * itemsize, LINE, 0
            yield kernel, (0, rows, 0, columns, locate(read.source), *tables, *out)
            end += rows * columns * itemsize
        yield CallbackKernel(), (callback, start, end - start, DTYPES.index(result.dtype), FAULT)

    return calls
