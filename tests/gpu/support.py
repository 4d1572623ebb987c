"""What the GPU's tests share. CuPy is imported late, so that they are collected without it."""

from arraynet.compiler.cuda.tiling import Tuning

TUNINGS = {
    "default": Tuning(),
    "most-launches": Tuning(launch_cycles=0, blocks=4096),
    "fewest-launches": Tuning(launch_cycles=10**7, blocks=2),
    "all-cublas": Tuning(cublas_terms=1),
}
"""Under these, small arrays take every path that large ones can."""


def cuda_machine():
    from arraynet.compiler.cuda.machine import CudaMachine

    return CudaMachine


def tune(monkeypatch, name):
    monkeypatch.setattr(cuda_machine(), "tuning", TUNINGS[name])


def on_gpu(array):
    import cupy

    return cupy.asarray(array)
