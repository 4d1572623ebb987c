"""Times two MPI ranks of one core each against one core, and models larger jobs from that.

mpiexec -n 2 python -m asv_benchmarks.data_parallel wide mnist
"""

import argparse
import math
import os
import statistics
import time
from functools import partial
from typing import NamedTuple

from mpi4py import MPI

from .suite.networks import NETWORKS

WORLD = MPI.COMM_WORLD
EPOCHS = 4
LINKS = {"10 Gb/s": (30e-6, 1.25e9), "100 Gb/s": (2e-6, 12.5e9)}
"""Assumed: the seconds that a message takes to arrive, and bytes per second."""


class Costs(NamedTuple):
    """Times are in seconds per step."""

    batch: int
    alone: float
    quarter: float
    """Alone, on a quarter of the batch."""
    paired: float
    sums: int
    message_bytes: int

    @property
    def per_row(self):
        return (self.alone - self.quarter) / (self.batch - self.batch // 4)

    @property
    def fixed(self):
        """The part of a rank's step that more ranks do not shorten."""
        return self.paired - self.per_row * self.batch / 2

    def overhead(self, machines, latency, bandwidth):
        waiting = self.sums * 2 * math.log2(machines) * latency
        return self.fixed + waiting + 2 * (1 - 1 / machines) * self.message_bytes / bandwidth


def step_seconds(model, x, y, batch, steps, comm):
    start = time.perf_counter()
    if comm or WORLD.rank == 0:
        model.fit(x, y, epochs=EPOCHS, batch_size=batch, progress=False, comm=comm)
    seconds = time.perf_counter() - start
    everyone = WORLD.Ibarrier()
    while not everyone.Test():
        time.sleep(0.001)  # a rank that spun as it waited could slow the one at work
    return seconds / (EPOCHS * steps)


def measure(network, rounds):
    x, y = network.data()
    batch, steps = network.batch, network.steps
    few, own = slice(batch // 4 * steps), slice(WORLD.rank, None, 2)
    runs = [
        partial(step_seconds, network.model(), x[rows].copy(), y[rows].copy(), size, steps, comm)
        for rows, size, comm in ((..., batch, None), (few, batch // 4, None), (own, batch, WORLD))
    ]
    # They take turns, so that a slow spell falls on all alike. The first round compiles.
    times = [[run() for run in runs] for _ in range(rounds + 1)][1:]
    norms = network.batch_norm * len(network.widths + network.channels)
    size = sum(param.nbytes for param in network.model().build(x).params.values())
    medians = map(statistics.median, zip(*times, strict=True))
    return Costs(batch, *medians, 3 * norms + 1, size), [row[0] / row[2] for row in times]


def report(name, costs, ratios):
    print(
        f"{name}: one core {costs.alone * 1e3:.3g} ms, two ranks {costs.paired * 1e3:.3g} ms, "
        f"{costs.alone / costs.paired:.2f}x (rounds: {min(ratios):.2f} to {max(ratios):.2f})\n"
        f"  {costs.per_row * 1e6:.3g} us a row, {costs.fixed * 1e3:.2g} ms fixed, "
        f"{costs.sums} sums, {costs.message_bytes / 1e6:.3g} MB"
    )
    for link, figures in LINKS.items():
        for machines in (8, 64):
            overhead = costs.overhead(machines, *figures)
            gain = costs.alone / (overhead + costs.per_row * costs.batch / machines)
            print(
                f"  modelled, {machines} machines at {link}: {gain:.1f}x; half of the time is "
                f"work at {overhead / costs.per_row:.0f} rows each"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="+", choices=NETWORKS)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if WORLD.size != 2:
        parser.error("run this under mpiexec -n 2")
    os.environ["ARRAYNET_NUM_THREADS"] = "1"
    for name in options.nets:
        results = measure(NETWORKS[name], options.rounds)
        if WORLD.rank == 0:
            report(name, *results)


if __name__ == "__main__":
    main()
