"""Every function of the traced namespace gives NumPy's values, shapes and dtypes."""

import numpy as np
import pytest

from arraynet.compiler.cpu.machine import CpuMachine
from arraynet.compiler.graph import TraceError
from arraynet.compiler.namespace import creation, elementwise, manipulation, reductions
from arraynet.compiler.tracing import TRACED, array_input
from tests.compiler.random_graphs import compiled

_rng = np.random.default_rng(0)
INPUTS = {
    "x": _rng.uniform(-0.9, 0.9, (3, 4, 5)).astype(np.float32),
    "y": _rng.uniform(1, 3, (4, 5)),
    "n": _rng.integers(-4, 4, (3, 4, 5), dtype=np.int32),
    "k": _rng.integers(1, 4, 5),
}


def each(names, *arguments):
    """A call to each of the functions with each of the argument lists."""
    return {name: [f"xp.{name}({given})" for given in arguments] for name in names.split()}


AXES = "", ", axis=0", ", axis=-1, keepdims=True"
MORE_AXES = *AXES, ", axis=(0, 2)", ", keepdims=True"
CALLS = {
    **each("abs negative positive square sign floor ceil trunc round", "x * 3", "n"),
    **each("exp expm1 sin cos tan sinh cosh tanh asinh isnan isinf isfinite", "x", "n"),
    **each("log log2 log10 log1p sqrt acosh", "y", "k"),
    **each("atanh reciprocal", "x"),
    **each("add subtract multiply divide maximum minimum", "x, y", "n, k", "x, 2", "0.5, k"),
    **each("hypot logaddexp", "x, y", "x, 2", "n, k"),
    **each("pow", "y, x", "x, 3", "n, 2", "y, 0.5", "2.0, n", "x, -2"),
    **each("less less_equal greater greater_equal equal not_equal", "n, k", "x, n", "n, 0.5"),
    **each("floor_divide remainder bitwise_left_shift bitwise_right_shift", "n, k", "n, 3"),
    **each("bitwise_and bitwise_or bitwise_xor", "n, k", "n > 0, x > 0"),
    **each("logical_and logical_or logical_xor", "n > 0, y > 2", "n, k"),
    **each("bitwise_invert logical_not", "n", "x > 0"),
    **each("where", "n > 0, x, y", "n > 0, x, 0", "y > 2, 1.5, n"),
    **each("clip", "x, -0.5, 0.5", "n, min=0", "y, max=x + 2"),
    **each("sum prod max min", *(a + axis for a in ("x", "n") for axis in MORE_AXES)),
    **each("mean any all count_nonzero", *(a + axis for a in ("x", "n") for axis in MORE_AXES)),
    **each("var std", *("x" + axis for axis in MORE_AXES), "y, axis=0, correction=1"),
    **each("argmax argmin", *("n" + axis for axis in AXES), "x, keepdims=True"),
    **each("cumulative_sum", "k", "n, axis=1", "x, axis=-1, include_initial=True"),
    **each("diff", "x", "n, axis=1, n=2", "y, axis=0, prepend=y, append=y[:1, :]"),
    **each("matmul", "x, y.T", "x, x.mT", "y, k", "k, x.mT", "k, k", "n, n.mT", "y, x.mT"),
    **each("tensordot", "x, y", "k, k, axes=0", "x, y, axes=((2, 1), (1, 0))"),
    **each("vecdot", "x, y", "n, n, axis=-2"),
    **each("reshape", "x, (-1,)", "x.mT, (2, -1, 3)"),
    **each("broadcast_to", "k, (2, 3, 5)"),
    **each("permute_dims", "x, (2, 0, 1)"),
    **each("moveaxis", "x, 0, -1", "x, (0, 1), (2, 0)"),
    **each("matrix_transpose", "x"),
    **each("expand_dims", "y, axis=0", "y, axis=-1"),
    **each("squeeze", "x[:1, :, :1], axis=(0, -1)"),
    **each("flip", "x", "x, axis=-2"),
    **each("roll", "x, 7", "x, -1, axis=1", "x, (1, 2), axis=(0, 2)", "x, 1, axis=(0, 2)"),
    **each("repeat", "y, 2", "x, 3, axis=-2"),
    **each("tile", "y, (2,)", "y, (2, 1, 3)"),
    **each("concat", "[x, n], axis=-1", "[y, k], axis=None", "[x > 0, n > 0]"),
    **each("stack", "[x, n]", "[k, k, k], axis=-1"),
    **each("take", "x, k, axis=1", "n, -k, axis=-1", "k, k", "x > 0, k, axis=2"),
    **each("take_along_axis", "x, n, axis=1", "n, n[..., :2], axis=-1", "x > 0, n, axis=2"),
    **each("tril triu", "x", "n, k=1", "y, k=-1"),
    **each("zeros ones", "(2, 3)", "4, dtype=xp.int32"),
    **each("zeros_like ones_like", "x", "x, dtype=xp.bool"),
    **each("full", "(2, 3), 1.5", "2, 7", "2, True"),
    **each("full_like", "x, 2", "n, 3, dtype=xp.float64"),
    **each("arange", "5", "2, 9, 3", "4, dtype=xp.float32", "2.5"),
    **each("linspace", "0, 1, 4", "0, 1, 4, endpoint=False, dtype=xp.float32"),
    **each("eye", "3", "2, 4, k=1, dtype=xp.int32"),
    **each("asarray", "[[1, 2]]", "0.5", "n, dtype=xp.float32"),
    **each("astype", "x * 9, xp.int32", "n, xp.bool", "y > 2, xp.float32", "y, xp.float32"),
    "broadcast_arrays": ["xp.broadcast_arrays(k, x)[0]"],
    "unstack": ["xp.unstack(x, axis=1)[2]"],
    "index": ["x[1, ::-2, None, -1]", "x[:, n[0, ...], k]", "y[k[0], :]"],
    "finfo": ["x * xp.finfo(x.dtype).eps"],
    "iinfo": ["xp.minimum(n, xp.iinfo(n.dtype).min)"],
    "result_type": ["xp.zeros(1, dtype=xp.result_type(x, xp.int64))"],
}


def test_every_function_is_listed():
    modules = creation, elementwise, manipulation, reductions
    assert CALLS.keys() == {name for module in modules for name in module.__all__}


@pytest.mark.parametrize("name", CALLS)
def test_it_agrees_with_numpy(name):
    def calls(xp, inputs):
        return {call: eval(call, {"xp": xp, **inputs}) for call in CALLS[name]}

    found, _ = compiled(calls, INPUTS, CpuMachine)
    for call, expected in calls(np, INPUTS).items():
        np.testing.assert_allclose(found[call], expected, 2e-6, 2e-6, err_msg=call, strict=True)


@pytest.mark.parametrize(
    ("code", "error", "words"),
    [
        ("xp.reshape(x, (7, -1))", ValueError, "cannot reshape"),
        ("xp.broadcast_to(x, (4, 5))", ValueError, "cannot broadcast"),
        ("xp.concat([x, x.mT])", ValueError, "cannot join"),
        ("xp.permute_dims(x, (1, 0))", ValueError, "do not match"),
        ("x @ x", ValueError, "cannot multiply"),
        ("xp.tensordot(x, x)", ValueError, "cannot contract"),
        ("x[0, 0, 0, 0]", IndexError, "too many indices"),
        ("x[3]", IndexError, "out of range"),
        ("x[[0, 3]]", IndexError, "out of bounds"),
        ("x[:0]", TraceError, "an empty array"),
        ("x[0] = 1", TraceError, "assigns into an array"),
        ("x % 2", TraceError, "remainder to floating-point values"),
        ("(x > 0) + (x > 1)", TraceError, "add to booleans"),
        ("xp.astype(x, 'uint8')", TraceError, "computes in uint8"),
    ],
)
def test_what_is_wrong_or_cannot_be_traced_is_refused(code, error, words):
    with pytest.raises(error, match=words):
        exec(code, {"xp": TRACED.xp, "x": array_input("x", (3, 4, 5), "float32")})
