"""Times arraynet beside JAX, PyTorch, ONNX Runtime and scikit-learn. From the checkout's root:

    python -m asv_benchmarks.peers
    python -m asv_benchmarks.peers --jobs train --nets tiny mnist 17 18
    python -m asv_benchmarks.peers --device cuda

A number stands for the random network of that seed, and "odd" for all the odd shapes.
CUPY_TF32=1 lets every library use TF32.
"""

import argparse
import multiprocessing
import os
import platform
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata

from ..suite import devices
from ..suite.networks import HUGE, NETWORKS, ODD, random_network, square
from . import tf32, timing
from .timing import Contender

CONTENDERS = {
    "arraynet": Contender("arraynet"),
    "uncompiled": Contender("arraynet", options={"compile": False}),
    "jax": Contender("jax"),  # in training, with the whole epoch under lax.scan
    "jax-step": Contender("jax", options={"scanned": False}),
    "torch": Contender("torch"),
    "torch-graph": Contender("torch", options={"graphed": True}),
    "onnxruntime": Contender("onnxruntime"),
    "sklearn": Contender("sklearn"),
}
# Each job's measurement and unit.
JOBS = {
    "train": (timing.train, "us/step"),
    "predict-row": (timing.predict_row, "us/call"),
    "predict-bulk": (timing.predict_bulk, "us/row"),
    "start": (timing.start, "s"),
}
# For each device, its jobs and who else takes part in them.
PEERS = {
    "cpu": {
        "train": ["jax", "jax-step", "torch"],
        "predict-row": ["onnxruntime", "jax"],
        "predict-bulk": ["onnxruntime", "jax", "torch"],
        "start": ["sklearn"],
    },
    "cuda": {"train": ["uncompiled", "jax", "torch", "torch-graph"], "crossover": []},
}
NAMED = NETWORKS | {"huge": HUGE} | ODD
CROSSOVER_SIZES = (16, 32, 64, 128, 256, 512, 1024)
VERSIONED = ("numpy", "llvmlite", "jax", "torch", "onnxruntime", "scikit-learn")


class Workers:
    """A process for each library and core count. It is kept, since imports are slow."""

    def __init__(self):
        self._pools = {}

    def measure(self, function, contender, network, one_core=False):
        key = contender.library, one_core
        if key not in self._pools:
            # Libraries size their thread pools on import, which comes after this.
            pin = {}
            if one_core:
                core = min(os.sched_getaffinity(0))
                pin = {"initializer": os.sched_setaffinity, "initargs": (0, {core})}
            self._pools[key] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), **pin)
        return self._pools[key].submit(function, contender, network).result()

    def stop(self):
        while self._pools:
            self._pools.popitem()[1].shutdown()


def entrant(name, device):
    contender = CONTENDERS[name]._replace(device=device)
    # On a GPU the compiled path is asked for by name. On the CPU it is the default.
    opts_in = name == "arraynet" and device == "cuda"
    return contender._replace(options={"compile": True}) if opts_in else contender


def race(workers, job, network, names, device, rounds):
    """Each contender's best timing. On the CPU, a peer may choose one core or all."""
    may_pin = device == "cpu" and hasattr(os, "sched_setaffinity") and timing.usable_cores() > 1
    runs = [(name, False) for name in names]
    runs += [(name, True) for name in names if may_pin and CONTENDERS[name].library != "arraynet"]
    timings = {name: [] for name in names}
    for name, one_core in runs * rounds:
        if job == "start":
            workers.stop()
        timings[name].append(
            workers.measure(JOBS[job][0], entrant(name, device), network, one_core)
        )
    return {name: min(found, key=lambda t: t.seconds) for name, found in timings.items()}


def compare(workers, job, networks, peers, device, rounds):
    unit, names = JOBS[job][1], ["arraynet", *peers]
    rivals = [name for name in peers if CONTENDERS[name].library != "arraynet"] or peers
    print(f"\n{job}, in {unit}" + (" (first epoch's loss)" if job in ("train", "start") else ""))
    print(f"{'':15}" + "".join(f"{name:>19}" for name in names) + "   speed-up")
    ratios = []
    for label, network in networks.items():
        best = race(workers, job, network, names, device, rounds)
        fastest = min(rivals, key=lambda name: best[name].seconds)
        ratios.append(best[fastest].seconds / best["arraynet"].seconds)
        cells = "".join(f"{_cell(best[name], unit):>19}" for name in names)
        print(f"{label:15}{cells}   {ratios[-1]:.2f}x {fastest}", flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"speed-up: geometric mean {mean:.2f}x, least {min(ratios):.2f}x", flush=True)


def _cell(found, unit):
    loss = "" if found.loss is None else f" ({found.loss:.3f})"
    return f"{found.seconds * (1 if unit == 's' else 1e6):.2f}{loss}"


def crossover(workers, rounds):
    print("\ncrossover, in us/step: arraynet on n-n-n-10 at batch n")
    print(f"{'n':>8}{'cpu':>19}{'cuda':>19}")
    gpu_wins = {}
    for size in CROSSOVER_SIZES:
        cpu, gpu = (
            race(workers, "train", square(size), ["arraynet"], device, rounds)["arraynet"].seconds
            for device in devices.DEVICES
        )
        gpu_wins[size] = gpu < cpu
        print(f"{size:8}{cpu * 1e6:19.2f}{gpu * 1e6:19.2f}", flush=True)
    last_loss = max((size for size, wins in gpu_wins.items() if not wins), default=0)
    if larger := [size for size in gpu_wins if size > last_loss]:
        print(f"The GPU beats the CPU from n = {min(larger)}.")
    else:
        print(f"The CPU still beats the GPU at n = {last_loss}.")


def describe_machine(device):
    from llvmlite.binding import get_host_cpu_name

    print(f"{platform.machine()} {get_host_cpu_name()}, {timing.usable_cores()} cores")
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    print(", ".join(f"{name} {installed[name]}" for name in VERSIONED if name in installed))
    if device == "cuda":
        import cupy

        name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
        print(f"{name}, cupy {cupy.__version__}, {'TF32' if tf32() else 'full float32'}")


def parse(arguments):
    parser = argparse.ArgumentParser(
        "python -m asv_benchmarks.peers",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    peers = list(CONTENDERS)[1:]
    parser.add_argument("--device", choices=PEERS, default="cpu")
    parser.add_argument("--jobs", nargs="+", choices=[*JOBS, "crossover"], help="default: all")
    parser.add_argument("--nets", nargs="+", help=f"seeds, or of: {' '.join(NAMED)}")
    parser.add_argument("--peers", nargs="+", metavar="PEER", help=f"of: {' '.join(peers)}")
    parser.add_argument("--rounds", type=int, default=1, help="each contender keeps its best")
    options = parser.parse_args(arguments)

    jobs = PEERS[options.device]
    options.jobs = options.jobs or list(jobs)
    for job in options.jobs:
        if job not in jobs:
            parser.error(f"with --device {options.device} the jobs are {', '.join(jobs)}")
        if odd := set(options.peers or ()) - {*jobs[job], "uncompiled"}:
            parser.error(f"{min(odd)} takes no part in {job} on {options.device}")
    labels = options.nets or [*NETWORKS, *["huge"] * (options.device == "cuda")]
    labels = [name for label in labels for name in (ODD if label == "odd" else [label])]
    if odd := [label for label in labels if label not in NAMED and not label.isdecimal()]:
        parser.error(f"{odd[0]} is neither a seed nor one of {', '.join(NAMED)}")
    options.nets = {label: NAMED.get(label) or random_network(int(label)) for label in labels}
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    try:
        devices.require(options.device)
    except NotImplementedError as error:
        parser.error(str(error))
    return options


def main(arguments):
    options = parse(arguments)
    # Otherwise JAX's worker takes most of the GPU's memory from the others.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("JAX_PLATFORMS", options.device)
    describe_machine(options.device)
    for label, network in options.nets.items():
        print(f"{label:15}{network}")
    workers = Workers()
    try:
        for job in options.jobs:
            if job == "crossover":
                crossover(workers, options.rounds)
            else:
                peers = options.peers or PEERS[options.device][job]
                compare(workers, job, options.nets, peers, options.device, options.rounds)
    finally:
        workers.stop()


if __name__ == "__main__":
    main(sys.argv[1:])
