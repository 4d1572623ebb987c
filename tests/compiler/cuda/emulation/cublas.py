"""`nvmath.bindings.cublas`, by the meanings that cuBLAS documents. Handles are no mere numbers."""

import ctypes
import enum
import functools
from types import SimpleNamespace

import numpy as np

from tests.compiler.cuda.emulation import card, compilers

Operation = enum.IntEnum("Operation", {"N": 0, "T": 1})
Math = enum.IntEnum("Math", {"DEFAULT_MATH": 0, "TF32_TENSOR_OP_MATH": 3})

captured = []
"""The dtype, the two operations and the mode of each product that went into a graph."""


def create():
    assert not card.current_stream().capturing
    return SimpleNamespace(device=card.Device(), workspace=None, mode=Math.DEFAULT_MATH)


def set_stream(handle, stream_id):
    handle.stream, handle.workspace = stream_id, None


def set_workspace(handle, workspace, workspace_size_in_bytes):
    assert workspace % 256 == 0
    handle.workspace = workspace, workspace_size_in_bytes


def set_math_mode(handle, mode):
    handle.mode = mode


def _at(address, size):
    return np.frombuffer((ctypes.c_char * size).from_address(address), np.uint8)


def _gemm(dtype, handle, transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
    assert handle.device == card.Device(), "the handle belongs to another device"
    assert handle.workspace, "cuBLAS would allocate a workspace inside the graph"
    alpha, beta = (_at(address, dtype.itemsize).view(dtype)[0] for address in (alpha, beta))
    stream, workspace = card.stream_at(handle.stream), handle.workspace
    if stream.capturing:
        captured.append((dtype.name, transa.name, transb.name, handle.mode.name))

    def column_major(address, rows, columns, leading):
        assert leading >= rows
        size = ((columns - 1) * leading + rows) * dtype.itemsize
        assert compilers.host().is_allowed(address, size)
        strides = dtype.itemsize, leading * dtype.itemsize
        return np.ndarray((rows, columns), dtype, _at(address, size), strides=strides)

    def multiply():
        assert compilers.host().is_allowed(*workspace), "the graph has outlived its workspace"
        left = column_major(a, k, m, lda).T if transa else column_major(a, m, k, lda)
        right = column_major(b, n, k, ldb).T if transb else column_major(b, k, n, ldb)
        out = column_major(c, m, n, ldc)
        assert not np.may_share_memory(out, left)
        assert not np.may_share_memory(out, right)
        with np.errstate(all="ignore"):
            out[...] = alpha * (left @ right) + (beta * out if beta else 0)

    stream.queue(multiply)


sgemm = functools.partial(_gemm, np.dtype("float32"))
dgemm = functools.partial(_gemm, np.dtype("float64"))
