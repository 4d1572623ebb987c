from collections import Counter
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
import pytest

import arraynet as an
from arraynet.ops import sigmoid
from tests.compiler.random_nets import KINDS, RandomNet
from tests.formulas import FORMULAS, SHAPE, Attention, Formula
from tests.support import assert_close, make_model
from tests.test_contract import every_layer

pytestmark = pytest.mark.interop
every_dtype = pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-12)]
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def gaussian(*shape):
    return np.random.default_rng(0).normal(size=shape)


def built(net, x, dtype="float32"):
    """A model whose parameters and state are off their plain starting values."""
    model, rng = (
        make_model(net=net, loss=an.MeanSquaredError(), dtype=dtype).build(x),
        np.random.default_rng(1),
    )
    model.params = {k: a + rng.uniform(-0.1, 0.1, a.shape) for k, a in model.params.items()}
    model.state = {k: a + rng.uniform(0.1, 0.5, a.shape) for k, a in model.state.items()}
    return model


def assert_exports(model, path, x, tolerance=2e-5, **options):
    """Return how often the file uses each operation."""
    an.export_onnx(model, path, **options)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    ((given,), (result,)) = session.get_inputs(), session.get_outputs()
    assert (given.name, given.shape, result.name) == ("x", ["batch", *x.shape[1:]], "y")
    for rows in (1, len(x)):
        (y,), expected = session.run(None, {"x": x[:rows]}), model(x[:rows])
        assert y.dtype == expected.dtype
        assert_close(y, expected, tolerance)
    return Counter(node.op_type for node in onnx.load(path).graph.node)


@every_layer
@every_dtype
def test_every_layer(case, dtype, tolerance, path):
    x = case.draw(np.random.default_rng(0), (5, *case.shape))
    x = x.astype(dtype) if x.dtype.kind == "f" else x
    assert_exports(built(case.layer, x, dtype), path, x, tolerance)


@every_dtype
@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("front", [an.Sequential(), an.Conv2D(2, 1)], ids=["plain", "planar"])
def test_every_operation(name, front, dtype, tolerance, path):
    x = gaussian(3, *SHAPE).astype(dtype)
    assert_exports(built(an.Sequential(front, Formula(name)), x, dtype), path, x, tolerance)


def block(channels, **settings):
    return an.Conv2D(channels, 3, padding="same", **settings), an.BatchNorm(), an.ReLU()


@every_dtype
def test_a_convolutional_net_becomes_a_few_operations(dtype, tolerance, path):
    net = an.Sequential(
        *(
            *block(4, stride=2, bias=False),
            an.Residual(*block(4)),
            an.MaxPool2D(2),
            an.AvgPool2D(2),
        ),
        *(an.Flatten(), an.Dense(5), an.BatchNorm(), an.ReLU(), an.Dropout(0.5), an.Dense(2)),
    )
    x = gaussian(3, 16, 24, 2).astype(dtype)
    counts = assert_exports(built(net, x, dtype), path, x, tolerance)
    if dtype == "float32":
        once = dict.fromkeys(("Transpose", "Add", "MaxPool", "AveragePool", "Flatten"), 1)
        assert counts == once | {"Conv": 2, "Relu": 3, "Gemm": 2}


@every_dtype
def test_attention_over_indices(dtype, tolerance, path):
    net = an.Sequential(
        an.Embedding(9, 4),
        an.Residual(an.LayerNorm(), Attention()),
        an.Residual(an.Dense(8), an.GELU(), an.Dense(4), an.LeakyReLU(), an.SiLU()),
    )
    x = np.random.default_rng(0).integers(9, size=(4, 6))
    counts = assert_exports(built(net, x, dtype), path, x, tolerance)
    fused = {"Softmax", "LayerNormalization", "Gelu", "LeakyRelu", "Sigmoid"}
    assert fused & counts.keys() == (fused if dtype == "float32" else {"Softmax"})


@dataclass(frozen=True)
class Apply(an.Layer):
    function: object

    def forward(self, params, state, x, ctx):
        return self.function(x, ctx), None, state


@pytest.mark.parametrize(
    "function",
    [
        lambda x, ctx: x * sigmoid(ctx.xp.mean(x, axis=(1, 2), keepdims=True), ctx.xp),
        lambda x, ctx: (x + 1) * (2 - x) + ctx.xp.mean(x, axis=(1, 2))[:, None, None, :],
        lambda x, ctx: 1 - x * ctx.xp.asarray(np.arange(6).reshape(3, 2), dtype=x.dtype),
        lambda x, ctx: x * ctx.random.normal(x.shape),
        lambda x, ctx: ctx.xp.zeros_like(x),
    ],
    ids=["gate", "shared product", "table", "random", "constant"],
)
def test_formulas_that_follow_a_convolution(function, path):
    x = gaussian(3, 4, 4, 1).astype("float32")
    assert_exports(built(an.Sequential(an.Conv2D(2, 2), Apply(function)), x), path, x)


def test_an_infinite_scale_is_not_folded_into_the_weights(path):
    x = gaussian(3, 4).astype("float32")
    hard_sign = Apply(lambda x, ctx: ctx.xp.tanh(x * ctx.xp.inf))
    assert_exports(built(an.Sequential(an.Dense(2), hard_sign), x), path, x)


@pytest.mark.parametrize("kind", KINDS)
@every_dtype
def test_random_nets(kind, dtype, tolerance, path):
    for seed in range(6):
        case = RandomNet(seed, kind)
        x = case.x if kind == "indices" else case.x.astype(dtype)
        assert_exports(built(case.net, x, dtype), path, x, tolerance)


@pytest.mark.parametrize(
    "x",
    [1.7e9 + 10 * gaussian(5, 2), np.arange(10, dtype="uint8").reshape(5, 2)],
    ids=["timestamps", "bytes"],
)
def test_the_input_may_have_another_dtype(x, path):
    model = make_model(net=an.Sequential(an.Standardize(), an.Dense(3)), dtype="float32").build(x)
    assert_exports(model, path, x, input_dtype=x.dtype)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda x, ctx: x if ctx.xp.sum(x) else -x,
            r"layer 1 \(Apply\) cannot be traced: it branches",
        ),
        (lambda x, ctx: x / x.shape[0], "number of rows"),
        (lambda x, ctx: x * np.random.default_rng().normal(), "changes from call to call"),
    ],
)
def test_what_cannot_be_exported_leaves_the_old_file(function, message, path):
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match=message):
        an.export_onnx(built(an.Sequential(an.Dense(2), Apply(function)), gaussian(2, 2)), path)
    assert path.read_bytes() == b"old"


def test_the_model_must_be_built(path):
    with pytest.raises(ValueError, match="no parameters yet"):
        an.export_onnx(make_model(), path)
