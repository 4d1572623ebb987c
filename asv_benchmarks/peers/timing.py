"""The measurements. They run in worker processes, so that no library disturbs another."""

import importlib
import os
import statistics
import time
from functools import partial
from typing import NamedTuple

REPEATS, PATIENCE_SECONDS = 5, 2.0
SINGLE_ROWS = 1000
CHUNKS = (64, 512, 4096)


class Contender(NamedTuple):
    library: str
    device: str = "cpu"
    options: dict = {}  # noqa: RUF012

    def function(self, name):
        module = importlib.import_module(f"{__package__}.with_{self.library}")
        return partial(getattr(module, name), **self.options)


class Timing(NamedTuple):
    seconds: float
    loss: float | None = None
    """Of the first epoch. Libraries that do the same work come out close."""


def usable_cores():
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def train(contender, network):
    """Seconds per step."""
    epoch = contender.function("trainer")(network, *network.data(), contender.device)
    loss = epoch()
    return Timing(_median_seconds(epoch) / network.steps, loss)


def start(contender, network):
    """Seconds to import the library, build the network and train for one epoch."""
    data, began = network.data(), time.perf_counter()
    loss = contender.function("trainer")(network, *data, contender.device)()
    return Timing(time.perf_counter() - began, loss)


def predict_row(contender, network):
    """Seconds per call, each on one row."""
    x = network.data()[0][:SINGLE_ROWS]
    return Timing(_seconds_per_row(contender.function("predictor")(network, x), x, 1))


def predict_bulk(contender, network):
    """Seconds per row. arraynet takes all rows in one call, and a peer in the chunks it prefers."""
    x = network.data()[0]
    predict = contender.function("predictor")(network, x)
    chunks = [len(x)] if contender.library == "arraynet" else [*CHUNKS, len(x)]
    return Timing(min(_seconds_per_row(predict, x, chunk) for chunk in chunks))


def _seconds_per_row(predict, x, chunk):
    pieces = [x[first : first + chunk] for first in range(0, len(x), chunk)]

    def sweep():
        for piece in pieces:
            predict(piece)

    sweep()
    return _median_seconds(sweep) / len(x)


def _median_seconds(run):
    """`run` must be warm. A slow one is repeated less."""
    times = []
    while len(times) < REPEATS and sum(times) < PATIENCE_SECONDS:
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    return statistics.median(times)
