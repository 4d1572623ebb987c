"""Fixtures that run a test on every array library, and the report of which ones ran."""

import importlib.util
import os
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from arraynet.arrays import HOST, Place

pytest.register_assert_rewrite("tests.support")

# A GPU machine may lack any of these, and `nox -s tests` has no PyTorch or JAX.
OPTIONAL = {
    "array_api_strict",
    "cupy",
    "hypothesis",
    "jax",
    "matplotlib",
    "mpi4py",
    "onnx",
    "onnxruntime",
    "optuna",
    "pandas",
    "scipy",
    "sklearn",
    "torch",
}

_MARKS = {
    "numpy": (),
    "strict": (),
    "strict-device1": (),
    "torch": pytest.mark.interop,
    "jax": pytest.mark.interop,
    "cupy": pytest.mark.gpu,
}

if importlib.util.find_spec("hypothesis"):
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        database=None,
        deadline=None,
        # The fixtures here hold nothing that one example could leave behind for the next.
        suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
    )
    settings.load_profile("seeded")


class Backend(NamedTuple):
    place: Place
    compile: bool


@pytest.fixture(params=[pytest.param(name, marks=marks) for name, marks in _MARKS.items()])
def place(request):
    """Each array library and device in turn."""
    return _open(request.param, request)


@pytest.fixture(
    params=[pytest.param((name, False), marks=marks, id=name) for name, marks in _MARKS.items()]
    + [pytest.param((n, True), marks=_MARKS[n], id=f"{n}-compiled") for n in ("numpy", "cupy")]
)
def backend(request):
    """Each place with the formulas as written, and then each one that has a compiler."""
    name, compiled = request.param
    return Backend(_open(name, request, ", compiled" * compiled), compiled)


def _open(name, request, suffix=""):
    if name == "numpy":
        place = HOST
    elif name == "torch":
        place = Place.of(pytest.importorskip("torch").zeros(1))
    elif name == "jax":
        jax = pytest.importorskip("jax")
        jax.config.update("jax_enable_x64", True)
        place = Place.of(jax.device_put(np.zeros(1), jax.devices("cpu")[0]))
    elif name == "cupy":
        place = Place.of(_cupy().zeros(1))
    else:
        xp = pytest.importorskip("array_api_strict")
        device = xp.Device("device1") if name == "strict-device1" else None
        place = Place.of(xp.zeros(1, device=device))
    prefix = "emulated " * (name == "cupy" and request.config.option.emulate_gpu)
    request.node.user_properties.append(("device", f"{prefix}{place}{suffix}"))
    return place


def _cupy():
    cupy = pytest.importorskip("cupy")
    if not cupy.cuda.is_available():
        pytest.skip("there is no GPU")
    return cupy


def pytest_addoption(parser):
    parser.addoption(
        "--emulate-gpu",
        action="store_true",
        help="replace CuPy and the GPU with a stand-in on the host. It needs NVRTC and g++",
    )


def pytest_ignore_collect(collection_path, config):
    needs_emulation = collection_path.parent == Path(__file__).parent / "compiler" / "cuda"
    return True if needs_emulation and not config.option.emulate_gpu else None


def pytest_configure(config):
    if config.option.emulate_gpu:
        from tests.compiler.cuda import emulation

        emulation.install()
    # Otherwise JAX takes most of a GPU's memory from CuPy.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        _cupy()


def pytest_runtest_teardown(item):
    if item.config.option.emulate_gpu:
        from tests.compiler.cuda.emulation import card

        card.clear()


class _Module(pytest.Module):
    """A test module that is skipped if it imports an optional package that is not installed."""

    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            missing = error.__cause__
            if isinstance(missing, ModuleNotFoundError) and missing.name.split(".")[0] in OPTIONAL:
                pytest.skip(f"{self.nodeid} needs {missing.name}")
            raise


def pytest_pycollect_makemodule(module_path, parent):
    return _Module.from_parent(parent, path=module_path)


def pytest_terminal_summary(terminalreporter):
    passed = Counter(
        value
        for report in terminalreporter.stats.get("passed", [])
        for key, value in report.user_properties
        if key == "device"
    )
    if not passed:
        return
    terminalreporter.section("devices covered")
    for device, count in sorted(passed.items()):
        terminalreporter.line(f"{device}: {count} passed")
    if not any(device.startswith("cupy") for device in passed):
        terminalreporter.line("No test passed on a GPU.")
