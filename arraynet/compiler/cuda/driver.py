"""Records the calls of one step as a CUDA graph, through CuPy and cuBLAS, on the current device."""

import functools
import itertools
import math
import os
import threading
from collections.abc import Callable, Iterable
from typing import Any

import cupy
import numpy as np

from arraynet.arrays import Array, Shape
from arraynet.compiler.cuda.linking import Call, Exchange, Gemm, Image, Kernel
from arraynet.compiler.cuda.tiling import THREADS

# Multiplications fuse with additions only where the plan says so, as on the CPU.
NVRTC_OPTIONS = ("--std=c++17", "--fmad=false")
_WORKSPACE_BYTES = 32 << 20
"""What NVIDIA recommends for Hopper, which needs the most."""
_RECORDING = threading.Lock()
"""Guards each device's capture stream and cuBLAS handle."""


def new_workspace() -> Array:
    """For cuBLAS. Recordings that never run at the same time can share one."""
    return cupy.empty(_WORKSPACE_BYTES, np.uint8)


@functools.cache
def _capture_stream(device: int) -> Any:
    """The default stream cannot be captured, and any use of it would spoil a blocking one's."""
    return cupy.cuda.Stream(non_blocking=True)


class _Cublas:
    """Through nvmath, since CuPy's own bindings refuse to run during a capture."""

    def __init__(self, stream: Any) -> None:
        from nvmath.bindings import cublas  # slow to import, and small nets do without

        self._library, self._handle = cublas, cublas.create()
        cublas.set_stream(self._handle, stream.ptr)

    def prepare(self, workspace: Array) -> None:
        """Without a workspace of ours, cuBLAS would allocate one inside the graph."""
        cublas = self._library
        cublas.set_workspace(self._handle, workspace.data.ptr, workspace.nbytes)
        # CuPy's own switch, so that it means the same compiled and not.
        tf32 = int(os.environ.get("CUPY_TF32", "0")) > 0
        mode = cublas.Math.TF32_TENSOR_OP_MATH if tf32 else cublas.Math.DEFAULT_MATH
        cublas.set_math_mode(self._handle, mode)

    def multiply(self, gemm: Gemm, blocks: dict[str, Array]) -> None:
        cublas = self._library
        # cuBLAS reads these two from the host during the call, and not when it is replayed.
        factors = np.array([1, 0], gemm.dtype)
        alpha, beta = factors.ctypes.data, factors.ctypes.data + factors.itemsize
        a, b, c = (blocks[x.block].data.ptr + x.offset for x in (gemm.a, gemm.b, gemm.c))
        ops = [cublas.Operation.T if t else cublas.Operation.N for t in (gemm.transa, gemm.transb)]
        routine = cublas.sgemm if gemm.dtype == "float32" else cublas.dgemm
        sizes = gemm.m, gemm.n, gemm.k
        routine(self._handle, *ops, *sizes, alpha, a, gemm.lda, b, gemm.ldb, beta, c, gemm.ldc)


@functools.cache
def _cublas(device: int) -> _Cublas:
    """Its handle is never destroyed: that waits for the whole device, and would spoil a capture."""
    return _Cublas(_capture_stream(device))


class Recording:
    """One step: a single graph or, if the step has exchanges, a graph on each side of each.

    CuPy's memory pool knows nothing of graphs, so this holds on to all that they use.
    """

    def __init__(
        self, image: Image, arena: Array, state: Array, workspace: Callable[[], Array]
    ) -> None:
        self._blocks, self._device = {"arena": arena, "state": state}, arena.device.id
        module = cupy.RawModule(code=image.source, options=NVRTC_OPTIONS)
        kernels = [call for call in image.calls if isinstance(call, Kernel)]
        self._functions = {kernel.name: module.get_function(kernel.name) for kernel in kernels}
        gemms = [call for call in image.calls if isinstance(call, Gemm)]
        self._workspace = workspace() if gemms else None
        # The pool may have handed out memory that earlier work on this stream is still using.
        cupy.cuda.get_current_stream().synchronize()
        self._graphs: list[tuple[Any, list[Array]]] = []
        """Each with the vectors to exchange after it."""
        with _RECORDING:
            if gemms:
                self._warm_up(gemms)
            for are_exchanges, calls in itertools.groupby(image.calls, _is_exchange):
                if are_exchanges:
                    self._graphs[-1][1].extend(_vectors(calls, arena))
                else:
                    self._graphs.append((self._capture(calls), []))

    def replay(self, times: int, exchange: Callable[[Array], None] | None) -> None:
        """Queue so many steps on the current stream."""
        stream = cupy.cuda.get_current_stream()
        for _ in range(times):
            for graph, vectors in self._graphs:
                graph.launch(stream)
                for vector in vectors:
                    assert exchange is not None
                    exchange(vector)

    def _warm_up(self, gemms: list[Gemm]) -> None:
        """cuBLAS loads each kernel at its first use, which should not fall inside a capture.

        A product writes only to the arena, where nothing has been computed yet.
        """
        cublas = _cublas(self._device)
        cublas.prepare(self._workspace)
        for gemm in gemms:
            cublas.multiply(gemm, self._blocks)
        _capture_stream(self._device).synchronize()

    def _capture(self, calls: Iterable[Call]) -> Any:
        arguments = self._blocks["arena"], self._blocks["state"]
        with _capture_stream(self._device) as stream:
            stream.begin_capture()
            try:
                for call in calls:
                    if isinstance(call, Kernel):
                        self._functions[call.name]((call.blocks,), (THREADS,), arguments)
                    elif isinstance(call, Gemm):
                        _cublas(self._device).multiply(call, self._blocks)
            finally:
                graph = stream.end_capture()
        return graph


def _is_exchange(call: Call) -> bool:
    return isinstance(call, Exchange)


def _vectors(calls: Iterable[Call], arena: Array) -> list[Array]:
    exchanges = (call for call in calls if isinstance(call, Exchange))
    return [view(arena, offset, (size,), dtype) for offset, size, dtype in exchanges]


def view(memory: Array, offset: int, shape: Shape, dtype: Any) -> Array:
    """An array inside a block of bytes."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return memory[offset : offset + size].view(dtype).reshape(shape)
