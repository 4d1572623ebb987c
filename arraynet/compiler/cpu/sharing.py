"""Divides each stage among threads, and each thread's share into tiles that fit its cache."""

import math
from typing import NamedTuple

from arraynet.compiler.cpu.layout import ITEMSIZES
from arraynet.compiler.cpu.products import widest_block
from arraynet.compiler.cpu.target import Target
from arraynet.compiler.passes import PANEL, Pass
from arraynet.compiler.scheduling import Group, Stage

# Costs are rough counts of cycles.
_WORTH_A_THREAD = 30_000
"""In each step."""
_WORTH_A_SHARE = 2_500
_CALL = 30
_TILE_ELEMENTS = 2048
_TILE_ROWS = 48
_CACHE_BYTES = 256 << 10
_BYTES_PER_CYCLE = 20


class Part(NamedTuple):
    """A stretch of a group's extent."""

    group: Group
    start: int
    stop: int


def cost(each: Pass, target: Target) -> float:
    rows, columns = each.domain
    vectors = rows * math.ceil(columns / target.lanes(ITEMSIZES[each.results[0].dtype]))
    if each.kind == "product":
        # With few rows, the time goes to reading a right operand that does not stay in cache.
        right = each.depth * columns * ITEMSIZES[each.results[0].dtype]
        reading = right / _BYTES_PER_CYCLE if right > _CACHE_BYTES else 0
        return _CALL + max(vectors * (each.depth + 6) / 2, reading)
    if each.kind == "loop":
        work = sum(12 if i.op in _SLOW else 1 for i in each.body.instructions if i.arguments)
        return _CALL + vectors * (1 + work / 3) + 8 * rows * (each.group == 0)
    if each.kind == "feed":
        return _CALL + 10 * vectors + 40 * rows  # from main memory
    scattered = each.reads[0].along_row == "scattered" and not each.reads[0].transposes
    return _CALL + (2 * rows * columns if scattered else 2 * vectors)


_SLOW = ("divide", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "erf")


def group_cost(group: Group, target: Target) -> float:
    return sum(cost(each, target) for each in group.axes)


def useful_threads(step_cost: float, limit: int) -> int:
    return max(1, min(limit, int(step_cost // _WORTH_A_THREAD)))


def is_large(step_cost: float) -> bool:
    """Whether a step's matrices are likely to be shared with another core, or out of cache."""
    return useful_threads(step_cost, 2) > 1


def _grain(group: Group) -> int:
    """Cuts fall on multiples of this."""
    grains = [4]
    for each, axis in group.axes.items():
        cuts = [axis, *(each.result_axis(result, axis) for result in each.results)]
        grains += [PANEL if "columns" in cuts else 1, (axis == "rows" and each.group) or 1]
    return math.lcm(*grains)


def tile_size(group: Group, target: Target) -> int:
    """Small enough to stay in cache from pass to pass, and large enough for a product."""
    unit = _grain(group)
    breadth = max(each.domain[axis == "rows"] for each, axis in group.axes.items())
    for each, axis in group.axes.items():
        if each.kind != "product":
            continue
        # Each tile reads one operand whole. If that leaves the cache, it should serve more.
        itemsize = ITEMSIZES[each.results[0].dtype]
        large = each.domain[axis == "rows"] * each.depth * itemsize > _CACHE_BYTES
        if axis == "rows":
            unit = math.lcm(unit, 3 * _TILE_ROWS if large else _TILE_ROWS)
        else:
            unit = math.lcm(unit, 64 if large else widest_block(target) * target.lanes(itemsize))
    if len(group.axes) == 1 and next(iter(group.axes)).kind != "product":
        return group.extent
    return min(max(1, _TILE_ELEMENTS // (breadth * unit)) * unit, group.extent)


def share_out(stage: Stage, threads: int, target: Target) -> list[list[Part]]:
    """A thread gets the same stretch of like groups at every stage, so that it is in its cache."""
    costs = [group_cost(group, target) for group in stage]
    count = max(1, min(threads, int(sum(costs) // _WORTH_A_SHARE)))
    shares: list[list[Part]] = [[] for _ in range(count)]
    loads = [0.0] * count
    # The finest-grained groups come last, to even out what the others leave.
    order = sorted(range(len(stage)), key=lambda i: -costs[i] * _piece(stage[i], costs[i]))
    for i in order:
        group, grain = stage[i], _grain(stage[i])
        if costs[i] < _WORTH_A_SHARE and group.axis == "columns" and group.extent > grain:
            # Such as a layer's vectors, whose parts belong with those of its matrices.
            cuts = _cuts([0.0] * count, costs[i], group.extent, grain)
        elif _piece(group, costs[i]) == 1:
            # Only the calling thread may go back to Python.
            calls_back = any(each.kind == "exchange" for each in group.axes)
            least = 0 if calls_back else loads.index(min(loads))
            cuts = [0] * (least + 1) + [group.extent] * (count - least)
        else:
            cuts = _cuts(loads, costs[i], group.extent, grain)
        for share in range(count):
            if cuts[share] < cuts[share + 1]:
                shares[share].append(Part(group, cuts[share], cuts[share + 1]))
                grains = math.ceil((cuts[share + 1] - cuts[share]) / grain)
                loads[share] += costs[i] * grains / math.ceil(group.extent / grain)
    return [share for share in shares if share]


def _piece(group: Group, cost: float) -> float:
    """The smallest fraction of a group that is worth handing out."""
    return 1 if cost < _WORTH_A_SHARE else min(1, _grain(group) / group.extent)


def _cuts(loads: list[float], cost: float, extent: int, grain: int) -> list[int]:
    level = (sum(loads) + cost) / len(loads)
    room = [max(0.0, level - load) for load in loads]
    cuts = [extent * sum(room[:share]) / sum(room) for share in range(len(loads))]
    return [min(extent, round(cut / grain) * grain) for cut in cuts] + [extent]
