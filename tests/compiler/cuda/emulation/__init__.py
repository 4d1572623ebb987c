"""A stand-in for CuPy, cuBLAS and two GPUs, under which all of arraynet's GPU code runs unchanged.

`pytest --emulate-gpu` installs it. Generated kernels are compiled for Hopper by NVRTC, and the same
source runs on the host. It keeps to CuPy's documented rules, and is no proof of what a card does.
"""

import sys
from types import ModuleType

from tests.compiler.cuda.emulation import arrays, card, cublas, kernels


def install():
    assert "cupy" not in sys.modules, "the real CuPy has been imported"
    device = {"Device": card.Device}
    streams = {"Stream": card.Stream, "get_current_stream": card.current_stream}
    cuda = {"is_available": lambda: True, "runtime": card.RUNTIME, **device, **streams}
    modules = {
        "cupy": {"RawModule": kernels.RawModule, **arrays.NAMESPACE},
        "cupy.cuda": cuda,
        "cupy.cuda.device": device,
        "nvmath": {},
        "nvmath.bindings": {"cublas": cublas},
        # array-api-compat's own wrapper of CuPy is used, but for these two.
        "array_api_compat.cupy.linalg": {},
        "array_api_compat.cupy.fft": {},
    }
    for name, members in modules.items():
        sys.modules[name] = module = ModuleType(name)
        vars(module).update(members, __path__=[])
    sys.modules["cupy"].cuda = sys.modules["cupy.cuda"]

    from arraynet.compiler.cuda import machine

    machine.link = kernels.remembering(machine.link)
