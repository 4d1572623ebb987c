"""Calls that repeat take a short cut, which must keep every check and share no memory."""

import numpy as np
import pytest

import arraynet as an
from tests.support import assert_close, assert_same, classification, make_model

X, Y = classification()
narrow_or_wide = pytest.mark.parametrize("width", [4, 9000])


def model_of(width, **options):
    net = an.Sequential(an.Dense(width), an.Tanh(), an.Dropout(0.1), an.Dense(3))
    return make_model(None, net, **options)


@narrow_or_wide
def test_gradients_outlive_later_calls(width):
    def loop(model):
        kept = [model.gradients(X * scale, Y)[1] for scale in (1, 2, 3)]
        for grads in kept:
            model.apply_gradients(dict(reversed(grads.items())))
        return {f"{i} {k}": g for i, grads in enumerate(kept) for k, g in grads.items()}, model

    (found, model), (expected, reference) = (
        loop(model_of(width, compile=c)) for c in (True, False)
    )
    assert_close(found | model.params, expected | reference.params)


@narrow_or_wide
@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("bad", [np.nan, 1e300])
def test_one_bad_gradient_is_named_and_changes_nothing(width, compile, bad):
    model = model_of(width, dtype="float32", compile=compile)
    grads = {name: grad.astype(np.float64) for name, grad in model.gradients(X, Y)[1].items()}
    model.apply_gradients(grads)
    before = model.snapshot().built[1].flat()
    for name, grad in grads.items():
        spoilt = grad.copy()
        spoilt.flat[-1] = bad
        with pytest.raises(ValueError, match=rf"grads\['{name}'\] has "):
            model.apply_gradients(grads | {name: spoilt})
    assert_same(model.snapshot().built[1].flat(), before)


def test_repeated_calls_still_check_labels_and_indices():
    x = np.arange(len(Y))[:, None] % 7
    model = make_model(None, an.Sequential(an.Embedding(7, 3), an.Flatten()))
    dense = model_of(4)
    for _ in range(2):
        model.gradients(x, Y), dense.gradients(X, Y)
    with pytest.raises(ValueError, match="x has 7 at row 6"):
        model.gradients(x + 1, Y)
    with pytest.raises(ValueError, match="y has 3"):
        dense.gradients(X, Y + 1)
