"""The engine that runs the formulas as written, in the data's own array library."""

from arraynet.arrays import Array, Arrays, Namespace, cast, take_rows
from arraynet.compiler.interface import Feed, Steps
from arraynet.training.step import Step, Task
from arraynet.training.variables import Variables


class EagerEngine:
    def __init__(self, variables: Variables) -> None:
        self.variables = variables

    def run(self, step: Step, task: Task, feeds: dict[str, Feed], steps: Steps) -> Arrays:
        xp = step.place.xp
        results: dict[str, list[Array]] = {}
        for index in range(steps.repeats):
            batch = {name: _part(feed, steps, index, xp) for name, feed in feeds.items()}
            # One assignment per step, so that Ctrl-C cannot leave half of one.
            self.variables, outputs = task(step, self.variables, batch)
            for name, output in outputs.items():
                results.setdefault(name, []).append(output if output.ndim else output[None])
        return {name: xp.concat(parts) for name, parts in results.items()}


def _part(feed: Feed, steps: Steps, index: int, xp: Namespace) -> Array:
    array = feed.array
    if feed.part == "number":
        return float(array[index])
    if feed.part == "rows":
        start = steps.start + index * steps.rows
        rows = slice(start, start + steps.rows)
        array = array[rows, ...] if steps.order is None else take_rows(array, steps.order[rows], xp)
    return cast(array, feed.dtype, xp)
