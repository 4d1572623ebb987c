"""Times exported models in ONNX Runtime beside PyTorch's export of the same nets.

    python asv_benchmarks/onnx_against_torch.py [net ...]

It needs onnx, onnxruntime, torch and onnxscript.
"""

import sys
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import nn

import arraynet as an

BATCHES = (1, 128)
ROUNDS, SECONDS = 7, 0.04


@dataclass(frozen=True)
class Attention(an.Layer):
    def init(self, shape, ctx):
        names, size = ("q_weight", "k_weight", "v_weight"), (shape[-1], shape[-1])
        return {name: ctx.initializer(size, ctx.random) for name in names}, {}, shape

    def forward(self, params, state, x, ctx):
        q, k, v = (x @ weight for weight in params.values())
        shares = an.Softmax().forward({}, {}, q @ k.mT / x.shape[-1] ** 0.5, ctx)[0]
        return shares @ v, None, state


class TorchAttention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.maps = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(3))

    def forward(self, x):
        q, k, v = (linear(x) for linear in self.maps)
        return torch.softmax(q @ k.mT / x.shape[-1] ** 0.5, dim=-1) @ v


class TorchResidual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def dense(width):
    return an.Dense(width), an.BatchNorm(), an.ReLU()


def conv(channels, stride=1):
    return an.Conv2D(channels, 3, stride, "same"), an.BatchNorm(), an.ReLU()


# Each net's layers, and the shape of one sample.
NETS = {
    "dense": ((*dense(128), *dense(128)), (54,)),
    "conv": (
        (*conv(32), an.MaxPool2D(2), *conv(64), an.MaxPool2D(2), an.Flatten(), *dense(128)),
        (28, 28, 1),
    ),
    "residual": (
        (*conv(32, 2), an.Residual(*conv(32), *conv(32)), an.AvgPool2D(2), an.GlobalAvgPool2D()),
        (33, 33, 3),
    ),
    "attention": (
        (
            an.Embedding(1000, 64),
            an.Residual(an.LayerNorm(), Attention()),
            an.Residual(an.LayerNorm(), an.Dense(128), an.GELU(), an.Dense(64)),
            an.Flatten(),
        ),
        (32,),
    ),
}


def in_torch(layer, images):
    """The same layer, with weights of its own. Images are channels-first there."""
    return {
        an.Dense: lambda: nn.LazyLinear(layer.units),
        an.Conv2D: lambda: nn.LazyConv2d(layer.channels, layer.kernel, layer.stride, padding=1),
        an.BatchNorm: nn.LazyBatchNorm2d if images else nn.LazyBatchNorm1d,
        an.ReLU: nn.ReLU,
        an.GELU: nn.GELU,
        an.Flatten: nn.Flatten,
        an.MaxPool2D: lambda: nn.MaxPool2d(layer.size),
        an.AvgPool2D: lambda: nn.AvgPool2d(layer.size),
        an.GlobalAvgPool2D: lambda: nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        an.Embedding: lambda: nn.Embedding(layer.count, layer.width),
        an.LayerNorm: lambda: nn.LayerNorm(64),
        an.Residual: lambda: TorchResidual(*(in_torch(part, images) for part in layer.layers)),
        Attention: lambda: TorchAttention(64),
    }[type(layer)]()


def export_both(layers, x, folder):
    """Two files, each with the data in its own layout."""
    ours, theirs = folder / "arraynet.onnx", folder / "torch.onnx"
    model = an.Model(an.Sequential(*layers), loss=an.SoftmaxCrossEntropy(), optimizer=an.SGD())
    an.export_onnx(model.build(x), ours)
    flat = layers.index(an.Flatten()) if an.Flatten() in layers else len(layers)
    net = nn.Sequential(*(in_torch(p, x.ndim == 4 and i < flat) for i, p in enumerate(layers)))
    torch_x = np.ascontiguousarray(x.transpose(0, 3, 1, 2)) if x.ndim == 4 else x
    example = torch.from_numpy(torch_x[:4])
    net(example)
    with warnings.catch_warnings(action="ignore"):
        free = ({0: torch.export.Dim("batch")},)
        torch.onnx.export(
            net.eval(), (example,), theirs, input_names=["x"], dynamic_shapes=free, verbose=False
        )
    return (ours, x), (theirs, torch_x)


def seconds_per_run(session, x):
    session.run(None, {"x": x})
    start, runs = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < SECONDS:
        session.run(None, {"x": x})
        runs += 1
    return elapsed / runs


def compare(name):
    layers, shape = NETS[name]
    rng, shape = np.random.default_rng(0), (max(BATCHES), *shape)
    takes_indices = isinstance(layers[0], an.Embedding)
    x = rng.integers(1000, size=shape) if takes_indices else rng.random(shape, np.float32)
    options = onnxruntime.SessionOptions()
    # Otherwise the idle session's threads spin while the other is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    with tempfile.TemporaryDirectory() as folder:
        files = export_both((*layers, an.Dense(10)), x, Path(folder))
        sessions = [(onnxruntime.InferenceSession(path, options), data) for path, data in files]
    for rows in BATCHES:
        rounds = [[seconds_per_run(s, data[:rows]) for s, data in sessions] for _ in range(ROUNDS)]
        ours, theirs = 1e6 * np.median(rounds, axis=0)
        print(f"{name:10} {rows:5} {ours:12.1f} {theirs:11.1f} {ours / theirs:6.2f}")


if __name__ == "__main__":
    print("net         rows  arraynet us  PyTorch us  ratio")
    for name in sys.argv[1:] or NETS:
        compare(name)
