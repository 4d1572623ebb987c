"""The engine that runs the formulas as written, in the data's own array library."""

from arraynet.arrays import Array, Arrays, Namespace, cast, take_rows
from arraynet.compiler.interface import Feed, Steps
from arraynet.training.step import Step, Task
from arraynet.training.variables import Bookmark, Variables


def exact_blocks(rows: int, start: int, size: int = 1024) -> list[Steps]:
    whole, rest = divmod(rows, size)
    blocks = [Steps(size, whole, start), Steps(rest, 1, start + rows - rest)]
    return [steps for steps in blocks if steps.rows * steps.repeats]


class EagerEngine:
    def __init__(self, variables: Variables) -> None:
        self.variables = variables

    @property
    def updates(self) -> int:
        return int(self.variables.slots.step)

    def bookmark(self) -> Bookmark:
        variables = self.variables
        return Bookmark(lambda: variables)

    def blocks(self, step: Step, feeds: dict[str, Feed], rows: int, start: int) -> list[Steps]:
        return exact_blocks(rows, start)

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
