"""What a step is made of on the GPU."""

import cupy
import numpy as np
import pytest

import arraynet as an
from arraynet.compiler.cuda import machine
from arraynet.compiler.cuda.driver import NVRTC_OPTIONS
from arraynet.compiler.cuda.linking import Gemm
from arraynet.compiler.cuda.operations import OPERATIONS, WHOLE_OPERATIONS
from arraynet.compiler.graph import ELEMENTWISE
from arraynet.compiler.interface import CompileError
from asv_benchmarks.suite.networks import HUGE, NETWORKS
from tests.compiler.cuda.emulation import compilers, cublas
from tests.compiler.random_graphs import compiled
from tests.gpu.support import tune
from tests.support import classification, make_model


class Linked(Exception):
    pass


def training_step(network, monkeypatch):
    """Its image, which is not run."""

    def stop(graph, image, *memory):
        raise Linked(image)

    monkeypatch.setattr(machine, "CudaProgram", stop)
    x, y = cupy.zeros((network.batch, *network.sample), "float32"), cupy.zeros(network.batch, int)
    with pytest.raises(Linked) as linked:
        network.model(compile=True).fit(x, y, epochs=1, batch_size=network.batch)
    return linked.value.args[0]


@pytest.mark.parametrize("name", [*NETWORKS, "huge"])
def test_benchmark_steps_compile_into_few_launches(name, monkeypatch):
    network = NETWORKS.get(name, HUGE)
    image = training_step(network, monkeypatch)
    compilers.for_hopper(image.source, NVRTC_OPTIONS)
    *earlier, last = image.launches
    assert not any(each.assigns for launch in earlier for each in launch.passes)
    assert not last.products
    large = sum(isinstance(call, Gemm) for call in image.calls)
    assert large >= 5 if name in ("wide", "huge") else not large
    # Uncompiled, each of these layers takes dozens.
    assert len(image.calls) - large <= 4 * (len(network.widths) + 1) + 20 * len(network.channels)


def test_every_elementwise_operation_has_an_entry():
    assert {*OPERATIONS, *WHOLE_OPERATIONS} == ELEMENTWISE | {"multiply_add"}


@pytest.mark.parametrize(("switch", "mode"), [(None, "DEFAULT_MATH"), ("1", "TF32_TENSOR_OP_MATH")])
def test_cublas_reads_transposes_in_place_and_uses_tf32_only_on_request(switch, mode, monkeypatch):
    monkeypatch.setenv("CUPY_TF32", switch) if switch else monkeypatch.delenv("CUPY_TF32", False)
    monkeypatch.setattr(cublas, "captured", [])
    tune(monkeypatch, "all-cublas")
    model = make_model(net=an.Sequential(an.Dense(8), an.Dense(3)), compile=True)
    model.train_step(*map(cupy.asarray, classification(dtype="float32")))
    layouts = ("N", "N"), ("T", "N"), ("N", "T")
    assert set(cublas.captured) == {("float32", *layout, mode) for layout in layouts}


def test_an_array_too_large_to_index_is_refused():
    def outer_sum(xp, given):
        return {"y": given["x"][:, None] + given["x"]}

    with pytest.raises(CompileError, match="too large"):
        compiled(outer_sum, {"x": np.zeros(1 << 16, "f4")}, machine.CudaMachine, cupy.asarray)


def test_the_launches_are_printed_on_request(monkeypatch, capsys):
    monkeypatch.setenv("ARRAYNET_PRINT_GROUPS", "1")
    x = cupy.zeros((3, 41))
    make_model(net=an.Sequential(an.Dense(43)), compile=True).build(x)(x)
    printed = capsys.readouterr().err
    assert "launch 0" in printed
    assert "of product 3x43x41" in printed
