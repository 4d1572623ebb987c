import numpy as np
import pytest

import arraynet as an
from arraynet.poisson import PoissonDeviance
from tests.support import assert_close, make_model


def test_value_gradient_and_prediction(place):
    loss, xp = PoissonDeviance(), place.xp
    output, target = place.put(np.log([[2.0, 4.0]])), place.put([[0.0, 1.0]])
    rows, saved = loss.forward(output, target, xp)
    assert_close(rows, np.array([2 + (np.log(1 / 4) - 1 + 4)]))
    assert_close(loss.backward(saved, place.put([0.5]), xp), np.array([[1.0, 1.5]]))
    assert_close(loss.predict(output, xp), np.array([[2.0, 4.0]]))


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
def test_targets_must_be_counts_or_rates(bad):
    model = make_model(net=an.Dense(1), loss=PoissonDeviance())
    with pytest.raises(ValueError, match=r"row 1.*at least 0"):
        model.fit(np.eye(2), [0.5, bad], epochs=1)
