"""Compiles generated source twice: for a Hopper card, and for the host under AddressSanitizer."""

import atexit
import ctypes
import functools
import hashlib
import shutil
import subprocess
import tempfile
from pathlib import Path

from cuda.bindings import nvrtc

_HERE = Path(__file__).parent
_GCC = ("g++", "-std=c++17", "-shared", "-fPIC", "-fno-exceptions", "-fcf-protection=none")


@functools.cache
def for_hopper(source, options):
    """The machine code. CuPy, too, adds options to flush subnormals and to name the card."""
    status, program = nvrtc.nvrtcCreateProgram(source.encode(), b"step.cu", 0, [], [])
    flags = [flag.encode() for flag in (*options, "-ftz=true", "-arch=sm_90")]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
    log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    code = bytes(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, code)
    nvrtc.nvrtcDestroyProgram(program)
    assert code.startswith(b"\x7fELF")
    return code


def _build(name, source, *flags):
    runner = ["-L", _folder(), "-l:host.so"] if name != "host" else []
    library = Path(_folder()) / f"{name}.so"
    command = [*_GCC, *flags, f"-I{_HERE}", "-xc++", "-", "-o", library, f"-Wl,-soname,{name}.so"]
    done = subprocess.run([*command, *runner], input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return ctypes.CDLL(library)


@functools.cache
def _folder():
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    return folder


@functools.cache
def host():
    """The library that runs kernels. It calls the sanitizer, but its own jumps are not checked."""
    source = (_HERE / "host.cpp").read_text()
    library = _build("host", source, "-O1", "-Wl,--no-as-needed", "-lasan")
    pointer, size, count = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint
    library.launch.argtypes = pointer, count, count, pointer, pointer, pointer, size, ctypes.c_int
    for function in (library.forbid, library.allow, library.is_allowed):
        function.argtypes = pointer, size
    library.is_allowed.restype = ctypes.c_bool
    return library


@functools.cache
def for_host(source):
    host()
    flags = "-fsanitize=address", "-fsanitize-recover=address", "--param=asan-stack=0"
    exact = "-ffp-contract=off", "-fno-strict-aliasing"
    # Every library has its own `scratch`, and its own functions under the same names.
    private = "-Wl,-Bsymbolic", "-fno-gnu-unique"
    name = hashlib.sha256(source.encode()).hexdigest()
    return _build(name, source, "-Og", "-g1", "-includehost.h", *flags, *exact, *private)
