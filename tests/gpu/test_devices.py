"""Arrays stay where the caller put them, and the caller's device and stream stay current."""

import numpy as np
import pytest

import arraynet as an
from tests.gpu.support import on_gpu, tune
from tests.support import assert_close, classification, make_model

pytestmark = pytest.mark.gpu
compiled_or_not = pytest.mark.parametrize("compile", [False, True])


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def second_gpu(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("there is only one GPU")
    return cupy.cuda.Device(1)


def every_call(model, x, y):
    history = model.fit(x, y, epochs=1, batch_size=20, validation=(x, y), class_weight="balanced")
    losses = [*history["loss"], *history["val_loss"], model.train_step(x, y)]
    loss, grads = model.gradients(x, y)
    model.apply_gradients(grads)
    return {"losses": [*losses, loss], "outputs": model(x), **model.params, **model.state}


def simple_model(compile):
    net = an.Sequential(an.Standardize(), an.Dense(3), an.Dropout(0.2))
    return make_model(net=net, compile=compile)


@compiled_or_not
def test_a_stream_of_the_callers_own(compile, cupy, monkeypatch):
    tune(monkeypatch, "all-cublas")
    expected = every_call(simple_model(False), *classification())
    with cupy.cuda.Stream(non_blocking=True) as stream:
        found = every_call(simple_model(compile), *map(on_gpu, classification()))
        assert cupy.cuda.get_current_stream().ptr == stream.ptr
        assert_close(found, expected)


@compiled_or_not
def test_data_on_a_device_that_is_not_current(compile, cupy, second_gpu, monkeypatch):
    tune(monkeypatch, "all-cublas")
    with second_gpu:
        x, y = map(on_gpu, classification())
    found = every_call(simple_model(compile), x, y)
    assert cupy.cuda.Device().id == 0
    assert all(value.device == second_gpu for name, value in found.items() if name != "losses")
    assert_close(found, every_call(simple_model(False), *classification()))


@compiled_or_not
def test_a_model_moves_to_the_gpu_and_back(compile):
    x, y = classification()
    model, reference = simple_model(compile), simple_model(False)
    for put in (np.asarray, on_gpu, np.asarray):
        model.to(put(x)).fit(put(x), put(y), epochs=1)
        assert type(model.params["1.weight"]) is type(put(x))
    reference.fit(x, y, epochs=3)
    assert_close(model.params, reference.params)


def test_mixed_libraries_are_refused_with_the_way_to_move():
    x, y = classification()
    with pytest.raises(ValueError, match=r"y is in numpy.*x is in cupy.*cupy\.asarray\(y\)"):
        make_model().fit(on_gpu(x), y, epochs=1)
    with pytest.raises(ValueError, match=r"x is in cupy.*model is in numpy.*model\.to\(x\)"):
        make_model().build(x).predict(on_gpu(x))


def test_mixed_devices_are_refused(second_gpu):
    x, y = map(on_gpu, classification())
    with second_gpu:
        there = on_gpu(x)
    with pytest.raises(ValueError, match=r"y is in cupy on .*0.*x is in cupy on .*1"):
        make_model().fit(there, y, epochs=1)
    model = make_model().build(x)
    expected = model(x)
    with pytest.raises(ValueError, match=r"model\.to\(x\)"):
        model(there)
    assert_close(model.to(there)(there), expected)
