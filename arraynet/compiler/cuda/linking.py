"""Turns a graph into CUDA source, a layout of memory, and the calls that make up one step."""

import functools
import math
import os
import sys
from typing import NamedTuple, TypeAlias

import numpy as np

from arraynet.arrays import Array
from arraynet.compiler import memory
from arraynet.compiler.cuda import blas
from arraynet.compiler.cuda.functions import Argument, function_of
from arraynet.compiler.cuda.launches import Job, Launch, describe, launches
from arraynet.compiler.cuda.sweeps import PRELUDE
from arraynet.compiler.cuda.tiling import Tuning
from arraynet.compiler.feeds import FeedForm, FeedForms
from arraynet.compiler.graph import Structure
from arraynet.compiler.interface import CompileError
from arraynet.compiler.matrices import UNSTORED, Matrix
from arraynet.compiler.passes import Pass
from arraynet.compiler.plan import plan

STEP, NOT_FINITE, OUT_OF_RANGE = range(3)
"""The first words of a program's memory, as in `Control` in C++."""
_CONTROL_WORDS, _FEED_WORDS = 3, 6
_ALIGNMENT = 256
_MOST_ELEMENTS = 2**31 - 2**24
"""Kernels count in int32, and may look a tile past the end."""


class Address(NamedTuple):
    block: str
    """Either "arena", a program's own memory, or "state". Kernels take both."""
    offset: int


class Kernel(NamedTuple):
    name: str
    blocks: int


class Gemm(NamedTuple):
    """`c = op(a) op(b)`, with the names and meanings that cuBLAS gives its arguments."""

    dtype: str
    transa: bool
    transb: bool
    m: int
    n: int
    k: int
    a: Address
    lda: int
    b: Address
    ldb: int
    c: Address
    ldc: int


class Exchange(NamedTuple):
    """A vector in the arena, which the host hands to `Steps.exchange`."""

    offset: int
    size: int
    dtype: str


Call: TypeAlias = Kernel | Gemm | Exchange


class Image(NamedTuple):
    """A program before it has memory of its own."""

    source: str
    calls: list[Call]
    launches: list[Launch]
    addresses: dict[Matrix, Address]
    size: int
    """Of the arena, in bytes. It starts with `words` words that each run sets."""
    words: int
    feeds: dict[str, int]
    drains: dict[str, int]
    """Like `feeds`, the first word of each one's binding."""
    preset: Array
    """The first bytes of the arena, with the constant arrays but without the numbers."""


def aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def size_of(matrix: Matrix) -> int:
    return math.prod(matrix.shape) * np.dtype(matrix.dtype).itemsize


@functools.lru_cache(maxsize=64)
def link(
    structure: Structure,
    forms: FeedForms,
    state_offsets: tuple[tuple[str, int], ...],
    tuning: Tuning,
) -> Image:
    steps = launches(plan(structure), tuning)
    if os.environ.get("ARRAYNET_PRINT_GROUPS") == "1":
        print(describe(steps), file=sys.stderr)
    return _Linker(steps, dict(forms), dict(state_offsets)).image()


class _Linker:
    def __init__(
        self, steps: list[Launch], forms: dict[str, FeedForm], state: dict[str, int]
    ) -> None:
        self._steps = steps
        passes = [each for launch in steps for each in launch.passes]
        matrices = dict.fromkeys(
            m for each in passes for m in (*(read.source for read in each.reads), *each.results)
        )
        sizes = [math.prod(m.shape) for m in matrices] + [n for p in passes for n in p.domain]
        if max(sizes, default=0) > _MOST_ELEMENTS:
            raise CompileError(f"an array of {max(sizes)} elements is too large for a GPU kernel")
        self._functions = {
            each: function_of(each, tile, forms)
            for launch in steps
            for job in launch.jobs
            for each, tile in job.tiles.items()
        }
        self._bindings: dict[Matrix, int] = {}
        self._words = _CONTROL_WORDS
        for matrix in (m for m in matrices if m.op in ("feed", "drain")):
            self._bindings[matrix] = self._words
            self._words += _FEED_WORDS if matrix.op == "feed" else 1
        self._preset = bytearray(8 * self._words)
        self._constants: dict[bytes, Address] = {}
        self._addresses = {m: Address("state", state[m.attr]) for m in matrices if m.op == "state"}
        for matrix in (m for m in matrices if m.op == "number"):
            self._addresses[matrix] = Address("arena", len(self._preset))
            self._preset += bytes(8)
        self._addresses |= {m: self._constant(m.attr) for m in matrices if m.op == "table"}
        for function in self._functions.values():
            for argument in function.arguments:
                if isinstance(argument, np.ndarray):
                    self._constant(argument)
        self._size = self._place_temporaries(aligned(len(self._preset)))
        self._names: dict[str, str] = {}
        """Of the device functions, by their text."""

    def _constant(self, array: Array) -> Address:
        data = array.tobytes()
        if data not in self._constants:
            self._preset += bytes(aligned(len(self._preset)) - len(self._preset))
            self._constants[data] = Address("arena", len(self._preset))
            self._preset += data
        return self._constants[data]

    def _place_temporaries(self, start: int) -> int:
        offsets, size = memory.place(
            (launch.passes for launch in self._steps),
            lambda m: 0 if m.op in ("state", "drain", *UNSTORED) else aligned(size_of(m)),
        )
        self._addresses |= {m: Address("arena", start + offset) for m, offset in offsets.items()}
        return start + size

    def image(self) -> Image:
        calls: list[Call] = []
        kernels = []
        for number, launch in enumerate(self._steps):
            is_last = launch is self._steps[-1]
            if launch.jobs or is_last:
                # Blocks start in order, so the slowest come first.
                jobs = sorted(launch.jobs, key=lambda job: -job.cycles)
                calls.append(Kernel(f"launch{number}", sum(job.blocks for job in jobs) or 1))
                kernels.append(self._kernel(f"launch{number}", jobs, is_last))
            calls += map(self._gemm, launch.products)
            for vector, *_ in (each.results for each in launch.passes if each.kind == "exchange"):
                calls.append(
                    Exchange(self._addresses[vector].offset, vector.shape[1], vector.dtype)
                )
        functions = (f"__device__ __noinline__ void {n}{text}" for text, n in self._names.items())
        return Image(
            source="\n".join([PRELUDE, *functions, *kernels]),
            calls=calls,
            launches=self._steps,
            addresses=self._addresses,
            size=self._size,
            words=self._words,
            feeds={m.attr: word for m, word in self._bindings.items() if m.op == "feed"},
            drains={m.attr: word for m, word in self._bindings.items() if m.op == "drain"},
            preset=np.frombuffer(bytes(self._preset), np.uint8),
        )

    def _kernel(self, name: str, jobs: list[Job], is_last: bool) -> str:
        lines = []
        if is_last:
            lines += [
                "Control* control = reinterpret_cast<Control*>(arena);",
                "// After a fault, later replays meet the same batch again, and change nothing.",
                "if (control->faulted()) return;",
                "if (blockIdx.x == 0 && threadIdx.x == 0) ++control->step;",
            ]
        lines += self._dispatch(jobs, 0) if jobs else []
        head = f'extern "C" __global__ void __launch_bounds__(THREADS, 2) {name}'
        return _block(f"{head}(char* arena, char* state)", lines) + "\n"

    def _dispatch(self, jobs: list[Job], first_block: int) -> list[str]:
        """Each block finds its job by bisection."""
        if len(jobs) == 1:
            return self._job(jobs[0], first_block)
        earlier, later = jobs[: len(jobs) // 2], jobs[len(jobs) // 2 :]
        middle = first_block + sum(job.blocks for job in earlier)
        first = _block(f"if (blockIdx.x < {middle})", self._dispatch(earlier, first_block))
        return f"{first} {_block('else', self._dispatch(later, middle))}".splitlines()

    def _job(self, job: Job, first_block: int) -> list[str]:
        lines, unsettled = [], set[Matrix]()
        for each in job.tiles:
            if any(read.source in unsettled for read in each.reads):
                lines.append("__syncthreads();")
                unsettled.clear()
            unsettled.update(each.results)
            parameters, arguments, body = self._functions[each]
            signature = ", ".join(["unsigned block", *map(" ".join, parameters)])
            text = _block(f"({signature})", body) + "\n"
            name = self._names.setdefault(text, f"{each.kind}{len(self._names)}")
            pointers = [
                "({})({} + {})".format(kind, *self._locate(argument))
                for (kind, _), argument in zip(parameters, arguments, strict=True)
            ]
            lines.append(f"{name}({', '.join([f'blockIdx.x - {first_block}', *pointers])});")
        return lines

    def _locate(self, argument: Argument) -> Address:
        if isinstance(argument, Matrix):
            return self._addresses[argument]
        if isinstance(argument, tuple):
            return Address("arena", 8 * self._bindings[argument[1]])
        return Address("arena", 0) if argument is None else self._constant(argument)

    def _gemm(self, each: Pass) -> Gemm:
        """cuBLAS sees our matrices transposed, so it is given the operands the other way round."""
        (result,), (rows, columns), operands = each.results, each.domain, []
        for read in reversed(each.reads):
            found, (block, offset) = blas.operand(read), self._addresses[read.source]
            assert found
            start = offset + found.start * np.dtype(result.dtype).itemsize
            operands.append((found.transposed, Address(block, start), found.leading))
        (transa, a, lda), (transb, b, ldb) = operands
        c, sizes = self._addresses[result], (columns, rows, each.depth)
        return Gemm(result.dtype, transa, transb, *sizes, a, lda, b, ldb, c, columns)


def _block(head: str, lines: list[str]) -> str:
    return "\n".join([f"{head} {{", *(f"  {line}" for line in lines), "}"])
