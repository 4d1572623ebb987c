"""Data as users hold it, and data that must be refused."""

import copy

import numpy as np
import pytest

import arraynet as an
from arraynet.arrays import dtype_name
from tests.support import assert_close, assert_same, classification, make_model


def read_only(a, _):
    a.flags.writeable = False
    return a


def mapped(a, folder):
    np.save(folder / f"{a.ndim}.npy", a.astype(np.uint8))
    return np.load(folder / f"{a.ndim}.npy", mmap_mode="r")


def unaligned(a, _):
    return np.frombuffer(b"\0" + a.tobytes(), a.dtype, offset=1).reshape(a.shape)


def in_pandas(*dtypes):
    def convert(a, _):
        pandas, index = pytest.importorskip("pandas"), np.arange(len(a))[::-1]
        if a.ndim == 1:
            return pandas.Series(a, index).astype(dtypes[0])
        return pandas.DataFrame(a, index).astype({i: dtypes[i % len(dtypes)] for i in range(5)})

    return convert


FORMS = {
    **{
        dtype: lambda a, _, dtype=dtype: a.astype(dtype)
        for dtype in ("bool", "uint8", "int16", "uint64", "float16", ">f4", "longdouble", "object")
    },
    "list": lambda a, _: a.tolist(),
    "list of rows": lambda a, _: list(a),
    "read-only": read_only,
    "column-major": lambda a, _: np.asfortranarray(a),
    "strided": lambda a, _: np.repeat(np.repeat(a, 2, axis=0), 3, axis=-1)[::2][..., ::3],
    "reversed": lambda a, _: np.flip(np.flip(a).copy()),
    "unaligned": unaligned,
    "masked": lambda a, _: np.ma.array(a, mask=False),
    "memory-mapped": mapped,
    "pandas": in_pandas("int64", "float32", "bool"),
    "pandas, nullable": in_pandas("Int64", "Float64", "boolean", "UInt8"),
    "pandas, categorical": in_pandas("category"),
}


def run(model, x, y):
    history = model.fit(x, y, epochs=2, batch_size=8, validation=(x, y))
    return history | model.params | {"step": model.train_step(x, y), "outputs": model(x)}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("compile", [False, True])
def test_any_form_gives_the_result_of_a_clean_array(form, compile, tmp_path):
    x, y = classification(16, classes=2)
    clean = (x > 0).astype(np.float32), y
    given = [FORMS[form](array.copy(), tmp_path) for array in clean]
    before = copy.deepcopy(given)
    found, expected = (
        run(make_model(None, an.Dense(2), dtype="float32", compile=compile), *data)
        for data in (given, clean)
    )
    assert_close(found, expected, 1e-6)
    assert all(np.array_equal(a, b) for a, b in zip(given, before, strict=True))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "bool", "float16"])
def test_narrow_images_train_in_float32(backend, dtype):
    if not hasattr(backend.place.xp, dtype) and backend.place.library == "array_api_strict":
        pytest.skip("the standard has no float16")
    images = np.random.default_rng(0).integers(256, size=(8, 2, 3)).astype(dtype)
    y, net = backend.place.put(np.arange(8) % 2), an.Sequential(an.Flatten(), an.Dense(2))
    found, expected = (
        run(make_model(backend, net, optimizer=an.SGD(1e-5)), backend.place.put(images, each), y)
        for each in (dtype, "float32")
    )
    assert dtype_name(found["outputs"]) == "float32"
    assert_close(found, expected, 1e-6)


def test_lists_go_to_the_models_library(backend):
    x, y = classification(place=backend.place)
    model = make_model(backend, an.Dense(3)).build(x)
    assert_close(model.evaluate(*(a.tolist() for a in classification())), model.evaluate(x, y))


@pytest.mark.interop
def test_tensors_that_track_gradients_or_hold_bfloat16():
    torch = pytest.importorskip("torch")
    x, y = map(torch.tensor, classification())
    x = x.bfloat16()
    found, expected = (
        run(make_model(), each, y) for each in (x.clone().requires_grad_(), x.float())
    )
    assert_same(found, expected)
    assert not found["outputs"].requires_grad
    x[3, 1] = torch.nan
    with pytest.raises(ValueError, match="nan at row 3, column 1"):
        make_model().build(x)


def assert_refused(backend, x, y, words, *, good=None, **settings):
    """Each way in gives the same error, and leaves a new model and a built one as they were."""
    put = backend.place.put
    x, y, good = put(x), put(y), [put(array) for array in good or classification()]
    new, built = make_model(backend, **settings), make_model(backend, **settings).build(good[0])
    before = built.snapshot().built[1].flat()
    for attempt in (
        lambda: built.fit(x, y, epochs=1, batch_size=8),
        lambda: built.fit(*good, epochs=1, validation=(x, y)),
        lambda: built.train_step(x, y),
        lambda: built.gradients(x, y),
        lambda: built.evaluate(x, y),
        lambda: new.fit(*good, epochs=1, validation=(x, y)),
    ):
        with pytest.raises(ValueError, match=words):
            attempt()
    assert_same(built.snapshot().built[1].flat(), before)
    assert new.snapshot().built is None


@pytest.mark.parametrize("label", [3, -1, 1.5, np.nan, np.inf, 2**32])
def test_a_bad_label(backend, label):
    x, y = classification()
    y = [*y[:-1], label]
    assert_refused(backend, x, y, f"y has {label} at row 39, but labels must be whole .* 0 to 2")


@pytest.mark.parametrize("row", [[1, 1, 0], [0, 0, 0], [1.5, -0.5, 0], [np.nan, 0, 1]])
def test_a_row_that_is_not_a_distribution(backend, row):
    x, y = classification()
    assert_refused(
        backend, x, [*np.eye(3)[y[:-1]], row], "at row 39, but rows must be probabilities"
    )


@pytest.mark.parametrize(
    ("loss", "value", "words"),
    [
        (
            an.BinaryCrossEntropy(),
            -1,
            "-1 at row 7, column 2, but binary labels must be from 0 to 1",
        ),
        (an.BinaryCrossEntropy(), np.nan, "nan at row 7, column 2"),
        (an.MeanSquaredError(), np.inf, "inf at row 7, column 2"),
    ],
)
def test_a_bad_target(backend, loss, value, words):
    x, y = classification()[0], np.zeros((40, 3))
    y[7, 2] = value
    assert_refused(backend, x, y, words, good=(x, np.zeros((40, 3))), loss=loss)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e39])
def test_a_value_that_is_not_finite_in_the_models_dtype(backend, value):
    x, y = classification()
    x[37, 4] = value
    assert_refused(backend, x, y, r"x has (nan|-?inf|1e\+39) at row 37, column 4", dtype="float32")


def test_a_bad_value_far_into_the_data_is_placed_rightly_in_prediction_too(backend):
    x = np.zeros((70_000, 2, 3), np.float32)
    model = make_model(backend, an.Sequential(an.Flatten(), an.Dense(2))).build(
        backend.place.put(x[:1])
    )
    x[69_998, 1, 2] = np.nan
    with pytest.raises(ValueError, match=r"nan at row 69998, column \[1, 2\]"):
        model.predict(backend.place.put(x))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x, y: (x[:, :4], y), r"has shape \(4,\), but the model was built for .* \(5,\)"),
        (lambda x, y: (x[0], y), "needs a row for each sample"),
        (lambda x, y: (x[:0], y[:0]), "has no rows"),
        (lambda x, y: (x, y[:39]), "but x has 40 rows"),
        (lambda x, y: (x, np.eye(4)[y]), "the net has 3 outputs"),
        (lambda x, y: (x + 1j, y), "must hold real numbers"),
    ],
)
def test_a_bad_shape_or_type(backend, change, words):
    assert_refused(backend, *change(*classification()), words)


@pytest.mark.parametrize(
    ("outputs", "loss", "words"),
    [
        (1, an.SoftmaxCrossEntropy(), "use BinaryCrossEntropy"),
        (2, an.MeanSquaredError(), "one target for each output"),
        (2, an.BinaryCrossEntropy(), "one target for each output"),
    ],
)
def test_outputs_that_do_not_suit_the_targets(outputs, loss, words):
    with pytest.raises(ValueError, match=words):
        make_model(None, an.Dense(outputs), loss=loss).fit(*classification(classes=2), epochs=1)


@pytest.mark.parametrize(
    ("x", "words"),
    [
        ([[1, 2], [3]], "same shape"),
        ([["1", "2"]], "real numbers"),
        ([[1, 2], [3, None]], "nan at row 1, column 1"),
        (np.ma.array([[1, 2]], mask=[[0, 1]]), "nan at row 0, column 1"),
        (np.array([["2020-01-01"]], "datetime64[D]"), "real numbers"),
    ],
)
def test_containers_of_something_other_than_numbers(x, words):
    with pytest.raises(ValueError, match=words):
        make_model().build(x)


def test_frames_with_missing_values_or_text():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"a": [1.0, 2.0], "b": pandas.array([1, None], "Int64")})
    with pytest.raises(ValueError, match="nan at row 1, column 1"):
        make_model().build(frame)
    with pytest.raises(ValueError, match="'red' at row 0, column 1"):
        make_model().build(frame.assign(b=["red", "blue"]))
