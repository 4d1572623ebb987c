"""How costs grow with the rows, the depth and the company, and what the import costs.

python -m asv_benchmarks.scaling
"""

import multiprocessing
import statistics
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from .suite.networks import NETWORKS

ROUNDS = 5


def seconds(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def ratio(first, second):
    """The median of `first() / second()` over rounds in which they take turns."""
    return statistics.median(first() / second() for _ in range(ROUNDS))


def process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def import_seconds(module):
    code = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def first_step_seconds(depth):
    """No two layers are alike."""
    network = NETWORKS["deep"]._replace(widths=tuple(range(60, 60 + depth)), steps=1)
    return seconds(partial(network.model().train_step, *network.data()))


def compile_seconds(depth):
    with process() as fresh:
        return fresh.submit(first_step_seconds, depth).result()


def train(name, epochs):
    network = NETWORKS[name]
    network.model().fit(*network.data(), epochs=epochs, batch_size=network.batch, progress=False)


def together_over_in_turn(name, epochs):
    with process() as first, process() as second:
        pools = first, second

        def together():
            for run in [pool.submit(train, name, epochs) for pool in pools]:
                run.result()

        def in_turn():
            for pool in pools:
                pool.submit(train, name, epochs).result()

        together()  # compiles
        return ratio(partial(seconds, together), partial(seconds, in_turn))


def peak_bytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def by_rows():
    network = NETWORKS["tabular"]._replace(steps=8000)
    (x, y), model = network.data(), network.model()
    calls = {
        "fit": lambda rows: model.fit(x[:rows], y[:rows], epochs=1, progress=False),
        "predict": lambda rows: model.predict(x[:rows]),
        "evaluate": lambda rows: model.evaluate(x[:rows], y[:rows]),
    }
    for name, call in calls.items():
        pair = [partial(call, rows) for rows in (len(x), len(x) // 10)]
        for each in pair:
            each()
        slower, larger = (
            ratio(*(partial(f, each) for each in pair)) for f in (seconds, peak_bytes)
        )
        print(f"{name}, 1,024,000 rows over a tenth: time {slower:.1f}x, memory {larger:.1f}x")


def main():
    imports = ratio(*(partial(import_seconds, module) for module in ("arraynet", "numpy")))
    print(f"import arraynet over import numpy: {imports:.2f}x")
    compiling = ratio(*(partial(compile_seconds, depth) for depth in (50, 5)))
    print(f"the first step of 50 blocks over that of 5: {compiling:.1f}x")
    for name, epochs in (("tabular", 20), ("mnist", 10)):
        print(f"two {name} fits at once over in turn: {together_over_in_turn(name, epochs):.2f}x")
    by_rows()


if __name__ == "__main__":
    main()
