"""Small data sets, models and comparisons that several test modules share."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np

import arraynet as an
from arraynet.arrays import HOST, to_numpy


def classification(rows=40, features=5, classes=3, *, place=HOST, dtype="float64", seed=0):
    """Gaussian rows, and labels that a linear rule can learn."""
    x = np.random.default_rng(seed).normal(size=(rows, features))
    rule = np.random.default_rng(1234).normal(size=(features, classes))
    return place.put(x, dtype), place.put(np.argmax(x @ rule, axis=1))


def regression(rows=40, features=5, *, place=HOST, dtype="float64", seed=0):
    """Gaussian rows, and a vector of targets that are linear in them."""
    x = np.random.default_rng(seed).normal(size=(rows, features))
    rule = np.random.default_rng(1234).normal(size=features)
    return place.put(x, dtype), place.put(x @ rule, dtype)


def mlp(classes=3):
    """A small net that has parameters, state and random masks."""
    return an.Sequential(
        an.Dense(8), an.BatchNorm(), an.ReLU(), an.Dropout(0.25), an.Dense(classes)
    )


def make_model(backend=None, net=None, **settings):
    """A seeded classifier for `backend`, or an uncompiled one. `settings` go to `Model`."""
    defaults = {
        "loss": an.SoftmaxCrossEntropy(),
        "optimizer": an.Adam(0.01),
        "seed": 0,
        "compile": backend.compile if backend else False,
    }
    return an.Model(mlp() if net is None else net, **defaults | settings)


def assert_close(actual, expected, tolerance=1e-10):
    """Compare numbers, arrays of any library, or mappings of them. Shapes must match."""
    if isinstance(expected, Mapping):
        assert actual.keys() == expected.keys()
        pairs = {name: (actual[name], expected[name]) for name in expected}
    else:
        pairs = {"": (actual, expected)}
    for name, pair in pairs.items():
        left, right = map(to_numpy, pair)
        assert left.shape == right.shape, name
        np.testing.assert_allclose(
            left, right, rtol=tolerance, atol=tolerance, equal_nan=False, err_msg=name
        )


def assert_same(actual, expected):
    """Like `assert_close`, but bit for bit."""
    assert_close(actual, expected, tolerance=0)


def in_new_process(function, **environment):
    """Call a test module's function in a fresh interpreter, and pass its result back as JSON.

    The thread settings of this process are not handed down.
    """
    name = function.__name__
    code = f"import json; from {function.__module__} import {name}; print(json.dumps({name}()))"
    inherited = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    done = subprocess.run(
        [sys.executable, "-X", "faulthandler", "-c", code],
        cwd=Path(__file__).parent.parent,
        env=inherited | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
