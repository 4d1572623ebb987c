"""The networks in ONNX Runtime, as PyTorch exports them."""

import logging
import warnings

import onnxruntime
import torch

from .timing import usable_cores
from .with_torch import as_input, module


def predictor(network, x):
    net = torch.nn.Sequential(module(network), torch.nn.Softmax(1)).eval()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        exported = torch.onnx.export(
            net,
            (as_input(torch.from_numpy(x[:4])).contiguous(),),
            input_names=["x"],
            dynamic_shapes=({0: torch.export.Dim("rows")},),
            verbose=False,
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()  # by default it ignores the affinity
    session = onnxruntime.InferenceSession(exported.model_proto.SerializeToString(), options)
    if network.channels:
        return lambda rows: session.run(None, {"x": rows.transpose(0, 3, 1, 2)})[0]
    return lambda rows: session.run(None, {"x": rows})[0]
