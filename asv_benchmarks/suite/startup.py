"""The wait for a first result. Each sample comes from a new interpreter, with nothing cached."""

from pathlib import Path

from .devices import DEVICES, require
from .networks import NETWORKS

_PREPARE = """
import sys
sys.path.insert(0, {folder!r})
import arraynet
from suite.devices import put, wait
from suite.networks import NETWORKS
network = NETWORKS[{name!r}]._replace(steps=1, **{changes!r})
x, y = (put(array, {device!r}) for array in network.data())
"""


def _first_step(device, name, **changes):
    """The code to time, and the code that prepares for it."""
    folder = str(Path(__file__).parents[1])
    return (
        f"network.model(compile=True).train_step(x, y); wait({device!r})",
        _PREPARE.format(folder=folder, name=name, changes=changes, device=device),
    )


class Import:
    repeat = 5

    def timeraw_import(self):
        return "import arraynet"


class Compile:
    """Building, tracing and compiling a network, and its first step."""

    params, param_names = [DEVICES, list(NETWORKS)], ("device", "network")
    repeat, warmup_time = 3, 0

    def setup(self, device, _name):
        require(device)

    def timeraw_first_step(self, device, name):
        return _first_step(device, name)


class CompileByDepth:
    """Ten times the depth should cost about ten times as much. No two layers are alike."""

    params, param_names = [DEVICES, [3, 30]], ("device", "depth")
    repeat, warmup_time = 3, 0

    def setup(self, device, _depth):
        require(device)

    def timeraw_first_step(self, device, depth):
        return _first_step(device, "deep", widths=tuple(range(60, 60 + depth)))
