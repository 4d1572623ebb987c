import numpy as np
import pytest

import arraynet as an
from tests.support import assert_same, classification, make_model

NET = an.Sequential(an.Residual(an.Dense(7), an.BatchNorm(), an.ReLU(), an.Dense(5)), an.Dense(3))


def test_its_layers_must_keep_the_shape():
    model = make_model(net=an.Sequential(an.Residual(an.Dense(1))))
    with pytest.raises(ValueError, match=r"layer 0 \(Residual\).*\(5,\) into \(1,\)"):
        model.build(np.zeros((2, 5)))


def test_it_is_not_a_plain_chain():
    assert an.Residual(an.ReLU()) != an.Sequential(an.ReLU())


def test_the_tools_see_inside_it(tmp_path):
    x, y = classification()
    model = make_model(net=NET)
    model.fit(x, y, epochs=1)
    paths = ["0.0", "0.1", "0.2", "0.3", "1"]
    assert [line.split()[0] for line in model.summary().splitlines()[1:-1]] == paths
    assert [report.path for report in an.diagnose(model, x, y).layers] == paths
    model.save(tmp_path / "model")
    loaded = an.load(tmp_path / "model")
    assert loaded.net == NET
    assert_same(loaded(x), model(x))
