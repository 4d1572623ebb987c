"""From a graph to the stages that every back end runs."""

import functools
import os
import sys

from arraynet.compiler.fusion import fuse
from arraynet.compiler.graph import Structure
from arraynet.compiler.lowering import lower
from arraynet.compiler.scheduling import Stage, schedule


@functools.lru_cache(maxsize=64)
def plan(structure: Structure) -> list[Stage]:
    stages = schedule(fuse(lower(structure)))
    if os.environ.get("ARRAYNET_PRINT_GROUPS") == "1":
        print(describe(stages), file=sys.stderr)
    return stages


def describe(stages: list[Stage]) -> str:
    lines = []
    for number, stage in enumerate(stages):
        lines.append(f"stage {number}")
        for group in stage:
            lines.append(f"  group, cut by {group.axis}")
            lines += [f"    {each.describe()}" for each in group.axes]
    return "\n".join(lines)
