"""The networks in PyTorch."""

from functools import partial

import torch
from torch import nn

from ..suite.networks import LEARNING_RATE
from . import tf32


def module(network):
    """It takes images as PyTorch does, with the channels first."""
    layers, inputs = [], network.sample[-1]
    activation = getattr(nn, network.activation)
    for channels in network.channels:
        layers += [nn.Conv2d(inputs, channels, network.kernel, padding=network.kernel // 2)]
        layers += [nn.BatchNorm2d(channels)] if network.batch_norm else []
        layers += [activation(), nn.MaxPool2d(2)]
        inputs = channels
    layers += [nn.Flatten()] if network.channels else []
    inputs = network.dense_inputs()
    for width in network.widths:
        layers += [nn.Linear(inputs, width)]
        layers += [nn.BatchNorm1d(width)] if network.batch_norm else []
        layers += [activation()]
        layers += [nn.Dropout(network.dropout)] if network.dropout else []
        inputs = width
    net = nn.Sequential(*layers, nn.Linear(inputs, network.classes))
    return net.to(getattr(torch, network.dtype), memory_format=torch.channels_last)


def as_input(rows):
    """A tensor of rows as `module` takes it. Images stay channels-last in memory."""
    return rows.permute(0, 3, 1, 2) if rows.ndim == 4 else rows


def trainer(network, x, y, device, *, graphed=False):
    """With fused Adam, and no wait inside an epoch. `graphed` replays each step as a CUDA graph."""
    torch.manual_seed(0)
    # Convolutions use TF32 unless they are told not to.
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32()
    torch.backends.cudnn.benchmark = True
    net = module(network).to(device)
    optimizer = torch.optim.Adam(net.parameters(), LEARNING_RATE, fused=True, capturable=graphed)
    x, y = torch.from_numpy(x).to(device), torch.from_numpy(y).to(device)
    total = torch.zeros((), device=device)

    def step(rows):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(net(as_input(x[rows])), y[rows])
        loss.backward()
        optimizer.step()
        total.add_(loss.detach())

    run = _as_graph(step, torch.arange(network.batch, device=device)) if graphed else step

    def epoch():
        total.zero_()
        for rows in torch.randperm(len(x), device=device).view(-1, network.batch):
            run(rows)
        return total.item() / network.steps

    return epoch


def predictor(network, _x):
    net = module(network).eval()

    @torch.inference_mode()
    def predict(rows):
        return net(as_input(torch.from_numpy(rows))).softmax(1).numpy()

    return predict


def _as_graph(step, rows):
    """`step`, captured once. Each replay reads its row numbers from `rows`."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):  # creates Adam's state, and lets cuDNN choose its algorithms
            step(rows)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step(rows)
    # The graph owns none of the tensors that `step` closes over, so `step` must outlive it.
    return partial(_replay, graph, rows, step)


def _replay(graph, rows, _step, next_rows):
    rows.copy_(next_rows)
    graph.replay()
