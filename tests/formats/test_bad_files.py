"""Files that are damaged by accident, foreign, or well-formed with a description that is wrong."""

import json
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import arraynet as an
from arraynet.formats import container
from tests.support import assert_same

FIXTURE = Path(__file__).with_name("format_1.safetensors")
WHOLE = FIXTURE.read_bytes()
TEXT, ARRAYS = container.read(FIXTURE)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def refused(path, message=""):
    with pytest.raises(an.ModelFileError, match=message or None) as caught:
        an.load(path)
    assert str(path) in str(caught.value)
    assert len(str(caught.value)) < len(str(path)) + 600
    assert isinstance(caught.value, ValueError)


def test_a_file_cut_anywhere_is_called_truncated(path):
    for length in [*range(12), *range(12, len(WHOLE), 37), len(WHOLE) - 1]:
        path.write_bytes(WHOLE[:length])
        refused(path, "is truncated")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_foreign_files_are_called_foreign_and_never_run(path):
    sprung = path.with_name("sprung")
    np.savez(path.with_name("arrays.npz"), **ARRAYS)
    for data in (
        pickle.dumps(Trap(sprung)),
        path.with_name("arrays.npz").read_bytes(),
        safetensors.numpy.save(ARRAYS),
        safetensors.numpy.save(ARRAYS, {"format": "pt"}),
        b"hello",
        b'{"model":{"layers": []}}',
        b'{"nets":{"layers": []}}',
        bytes(100),
    ):
        path.write_bytes(data)
        refused(path, "not an arraynet model")
    assert not sprung.exists()


def test_a_newer_format_is_called_newer(path):
    safetensors.numpy.save_file({"z": np.ones(1, np.complex64)}, path, {"arraynet_format": "2"})
    refused(path, "format 2, which is newer .* Upgrade")


def test_a_missing_file_is_an_ordinary_error(path):
    with pytest.raises(FileNotFoundError):
        an.load(path)


@pytest.mark.parametrize(
    "data",
    [
        WHOLE[:-1] + bytes([WHOLE[-1] ^ 1]),
        WHOLE.replace(b"0.25", b"0.75"),
        WHOLE.replace(b'"shape":[4,5]', b'"shape":[5,4]'),
        WHOLE.replace(b"F64", b"I64"),
    ],
    ids=["weight", "setting", "shape", "dtype"],
)
def test_the_checksum_covers_everything(data, path):
    path.write_bytes(data)
    refused(path, "damaged: .* checksum")


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(st.integers(0, len(WHOLE)), st.integers(0, 9), st.binary(max_size=9)), min_size=1
    ),
    st.booleans(),
)
def test_random_damage_gives_a_clear_error_or_the_same_model(path, edits, keep_length):
    data = bytearray(WHOLE)
    for start, length, new in edits:
        data[start : start + (len(new) if keep_length else length)] = new
    path.write_bytes(data)
    try:
        model = an.load(path)
    except an.ModelFileError:
        refused(path, "truncated|damaged|not an arraynet model|newer")
    else:  # the damage fell on padding, or changed nothing
        assert model.snapshot()[:-1] == an.load(FIXTURE).snapshot()[:-1]
        assert_same(model.snapshot().built[1].arrays(), ARRAYS)


def slots(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from slots(child)


JUNK = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["", "Dense", "Adam", "Layer", "os.system", "float32", 10**12]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["class", "arguments", "list", "dict"]), inner)
    ),
    max_leaves=4,
)


@settings(max_examples=120)
@given(st.integers(0, len(list(slots(json.loads(TEXT)))) - 1), JUNK, st.booleans())
def test_a_wrong_description_gives_a_clear_error_or_a_working_model(path, where, junk, delete):
    description = json.loads(TEXT)
    node, key = list(slots(description))[where]
    if delete:
        del node[key]
    else:
        node[key] = junk
    path.write_bytes(sealed(json.dumps(description), ARRAYS))
    try:
        model = an.load(path)
    except an.ModelFileError:
        refused(path)
    else:
        working = an.Model.from_snapshot(model.snapshot()._replace(compile=False))
        assert working(np.ones((2, 4))).shape == (2, 3)


def sealed(text, arrays):
    """A file with a right checksum."""
    metadata = {"arraynet_format": "1", "model": text, "sha256": container._checksum(text, arrays)}
    return safetensors.numpy.save(arrays, metadata)


def edited(old, new):
    assert old in TEXT
    return TEXT.replace(old, new)


@pytest.mark.parametrize(
    ("text", "arrays", "message"),
    [
        (edited('"rate":0.25', '"rate":1.5'), {}, "Dropout's rate must be"),
        (edited('"rate":0.25', '"rate":0.25,"odd":1'), {}, "Dropout has no setting 'odd'"),
        (edited('"seed":7', '"seed":null'), {}, "seed must be"),
        (edited('"passes":6', '"passes":-1'), {}, "passes must be"),
        (edited('"units":5', '"units":6'), {}, r"2.weight has shape \(4, 5\), but .* \(4, 6\)"),
        (edited('"bias":false', '"bias":true'), {}, "params/2.bias is missing"),
        (edited('"Tanh"', '"os.system"'), {}, "os.system, which this version of arraynet lacks"),
        (TEXT, {"params/9.weight": np.ones(1)}, "belongs to no layer"),
        (TEXT, {"slots/6.bias/v": np.ones(1)}, "slots/6.bias/v has shape"),
        (TEXT, {"state/3.var": np.ones(5, int)}, "state/3.var holds int64"),
        (TEXT, {"params/6.bias": np.ones(3, np.float32)}, "6.bias holds float32"),
        (TEXT, {"params/6.bias": np.full(3, np.nan)}, "6.bias is not finite"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 99 else "",
)
def test_settings_and_arrays_are_checked(text, arrays, message, path):
    path.write_bytes(sealed(text, ARRAYS | arrays))
    refused(path, message)


def with_header(header):
    return len(header).to_bytes(8, "little") + header


TANH = '{"class":"Tanh","arguments":{}}'
OPEN = '{"class":"Sequential","arguments":{"layers":['
WIDE = '{"class":"Dense","arguments":{"units":1000}},'
TENSOR = b'{"w":{"dtype":"F64","shape":[%d],"data_offsets":[0,%d]}}'
ABSURD = {
    "header": ((2**62).to_bytes(8, "little") + WHOLE[8:], "claims a header"),
    "tensor": (with_header(TENSOR % (2**40, 2**43)), "truncated"),
    "header nesting": (with_header(b'{"w":' + b"[" * 10**5), "damaged"),
    "units": (sealed(edited('"units":5', '"units":100000000'), ARRAYS), "far more numbers"),
    "many layers": (sealed(edited(TANH, WIDE * 1000 + TANH), ARRAYS), "far more numbers"),
    "input": (sealed(edited(":[4]", ":[20000,20000]"), ARRAYS), "far more numbers"),
    "vast input": (sealed(edited(":[4]", f":[{10**30}]"), ARRAYS), "claims inputs"),
    "nesting": (sealed(edited(TANH, OPEN * 200 + "]}}" * 200), ARRAYS), "nested"),
    "JSON nesting": (sealed("[" * 10**6, ARRAYS), "nested"),
}


@pytest.mark.parametrize("case", ABSURD)
def test_absurd_claims_are_refused_without_allocating(case, path):
    data, message = ABSURD[case]
    path.write_bytes(data)
    tracemalloc.start()
    try:
        refused(path, message)
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()


def test_an_absurd_number_of_layers_is_refused(path):
    path.write_bytes(sealed(edited(TANH, ",".join([TANH] * 100_000)), ARRAYS))
    refused(path, "more than 20,000 layers")
