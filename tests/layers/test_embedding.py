import numpy as np
import pytest

import arraynet as an
from tests.support import assert_close, assert_same, make_model

X, Y = np.array([[0, 299], [7, 7], [255, 1]]), np.array([0, 1, 2])
NET = an.Sequential(an.Embedding(300, 3), an.Flatten(), an.Dense(3))


@pytest.mark.parametrize("bad", [300, -1, 1.5, 2**32 + 1])
def test_a_bad_index_is_refused_before_any_update(backend, bad):
    put = backend.place.put
    model = make_model(backend, NET).build(put(X))
    before = model.params
    x = put(np.array([[0, 1], [2, 3], [4, bad]]))
    for use in (model, lambda x: model.fit(x, put(Y), epochs=1, batch_size=1, shuffle=False)):
        with pytest.raises(ValueError, match=r"at row 2, column 1, but Embedding.* from 0 to 299"):
            use(x)
    assert_same(model.params, before)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint64", "float32"])
def test_indices_of_any_dtype_train_alike(backend, dtype):
    put, x = backend.place.put, X % 256
    model, reference = make_model(backend, NET), make_model(None, NET)
    assert_close(model.gradients(put(x, dtype), put(Y))[1], reference.gradients(x, Y)[1], 1e-6)


def test_it_must_get_integers():
    model = make_model(net=an.Sequential(an.Flatten(), *NET.layers))
    with pytest.raises(ValueError, match=r"layer 1 \(Embedding\) takes integer .* first layer"):
        model.fit(X, Y, epochs=1)
