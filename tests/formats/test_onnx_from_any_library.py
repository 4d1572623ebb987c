"""Apart from the other ONNX tests, which are skipped as a whole where ONNX is not installed."""

import pytest

import arraynet as an
from tests.support import assert_close, classification, make_model


@pytest.mark.interop
def test_a_model_in_any_library_exports_and_is_left_as_it_was(place, tmp_path):
    pytest.importorskip("onnx")
    onnxruntime, path = pytest.importorskip("onnxruntime"), tmp_path / "model.onnx"
    (x, y), model = classification(dtype="float32"), make_model()
    model.fit(x, y, epochs=1)
    expected = model(x)
    an.export_onnx(model.to(place.put(x)), path)
    assert_close(onnxruntime.InferenceSession(path).run(None, {"x": x})[0], expected, 2e-5)
    assert_close(model(place.put(x)), expected, 2e-5)
