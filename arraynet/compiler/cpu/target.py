"""The processor that code is generated for."""

import functools
import os
from typing import NamedTuple

import llvmlite.binding as llvm

_X86_LEVELS = {128: "x86-64-v2", 256: "x86-64-v3"}


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    def lanes(self, itemsize: int) -> int:
        return self.vector_bytes // itemsize


def host_target() -> Target:
    """This processor, limited to ARRAYNET_VECTOR_BITS if that is set."""
    return _host(os.environ.get("ARRAYNET_VECTOR_BITS", "512"))


@functools.cache
def _host(limit: str) -> Target:
    if limit not in ("128", "256", "512"):
        raise ValueError(f"ARRAYNET_VECTOR_BITS must be 128, 256 or 512, not {limit!r}")
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    bits = 512 if features.get("avx512f") else 256 if features.get("avx2") else 128
    if bits > int(limit):
        return Target(triple, _X86_LEVELS[int(limit)], "", int(limit) // 8, 16)
    registers = 16 if triple.startswith("x86_64") and bits < 512 else 32
    return Target(triple, llvm.get_host_cpu_name(), features.flatten(), bits // 8, registers)
