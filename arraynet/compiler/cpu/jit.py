"""Turns kernels into machine code, once for each process."""

import ctypes
import os
import threading
from collections.abc import Hashable, Iterable
from typing import Protocol

import llvmlite.binding as llvm

from arraynet.compiler.cpu.ir import Function
from arraynet.compiler.cpu.target import Target


class Kernel(Hashable, Protocol):
    """Equal kernels emit equal code. Shapes and addresses are arguments, so few are distinct."""

    def emit(self, f: Function, target: Target) -> None: ...


_addresses: dict[tuple[Target, type, Kernel], int] = {}
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def addresses(kernels: Iterable[Kernel], target: Target) -> list[int]:
    keys = [(target, type(kernel), kernel) for kernel in kernels]
    with _lock:
        if new := [key for key in dict.fromkeys(keys) if key not in _addresses]:
            _addresses.update(zip(new, _compile([key[2] for key in new], target), strict=True))
        return [_addresses[key] for key in keys]


def kernel_count() -> int:
    return len(_addresses)


def module_of(kernels: list[Kernel], target: Target) -> llvm.ModuleRef:
    """The kernels as functions named k0, k1 and so on."""
    parts, declarations = [f'target triple = "{target.triple}"'], set()
    for number, kernel in enumerate(kernels):
        f = Function()
        kernel.emit(f, target)
        parts.append(f.definition(f"k{number}"))
        declarations |= f.declarations
    # Without these, LLVM splits 512-bit vectors on some processors that have them.
    bits = target.vector_bytes * 8
    widths = f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
    parts += [*sorted(declarations), f"attributes #0 = {{ nounwind {widths} }}"]
    return llvm.parse_assembly("\n".join(parts), llvm.create_context())


def machine_for(target: Target) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    kind = llvm.Target.from_triple(target.triple)
    return kind.create_target_machine(target.cpu, target.features, opt=2, jit=True)


def _compile(kernels: list[Kernel], target: Target) -> list[int]:
    engine = llvm.create_mcjit_compiler(module_of(kernels, target), machine_for(target))
    engine.finalize_object()
    keep_forever(engine)
    return [engine.get_function_address(f"k{number}") for number in range(len(kernels))]


def keep_forever(owner: object) -> None:
    """Helper threads may still be in native code while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
