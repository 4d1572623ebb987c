"""What the benchmarks share."""

import functools

from .devices import DEVICES, put, require
from .networks import NETWORKS, ODD


class Timed:
    # The fewest samples in a round, the most, and the seconds after which the fewest will do.
    repeat = (3, 10, 1.0)
    warmup_time = 0.03


def axes(**more):
    """`params` and `param_names`: the device, compiled or not, and then these."""
    return [DEVICES, [True, False], *map(list, more.values())], ["device", "compiled", *more]


@functools.cache  # asv calls `setup` again for each sample
def workload(name, device, steps=None):
    """A network and its data on the device, for `steps` batches or a quarter of its epoch."""
    require(device)
    network = (NETWORKS | ODD)[name]
    network = network._replace(steps=steps or network.steps // 4)
    return network, *(put(array, device) for array in network.data())
