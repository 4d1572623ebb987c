"""Owns a built model's variables, and runs steps on them with the right engine."""

import threading

from arraynet.arrays import Arrays
from arraynet.compiler.interface import Feed, Steps
from arraynet.training.eager import EagerEngine
from arraynet.training.sparse import accepts_sparse
from arraynet.training.step import Step, Task
from arraynet.training.variables import Variables

_BLOCK_ROWS = 1024


class Runner:
    def __init__(self, step: Step, variables: Variables, compile: bool | None) -> None:
        self.step = step
        self._engine = EagerEngine(variables)
        self._lock = threading.RLock()

    @property
    def variables(self) -> Variables:
        """The values now. Later steps leave these arrays alone, and so must the caller."""
        with self._lock:
            return self._engine.variables

    @variables.setter
    def variables(self, variables: Variables) -> None:
        with self._lock:
            self._engine.variables = variables

    @property
    def updates(self) -> int:
        return int(self.variables.slots.step)

    @accepts_sparse
    def run(self, task: Task, feeds: dict[str, Feed], steps: Steps) -> Arrays:
        """Run `task` on each batch, and join each of its results along the first axis."""
        with self._lock, self.step.place.active():
            return self._engine.run(self.step, task, feeds, steps)

    def map_rows(self, task: Task, feeds: dict[str, Feed], rows: int, start: int = 0) -> Arrays:
        """Run a task whose results have a row for each row of the data, in blocks."""
        whole, rest = divmod(rows, _BLOCK_ROWS)
        blocks = [Steps(_BLOCK_ROWS, whole, start), Steps(rest, 1, start + rows - rest)]
        parts = [self.run(task, feeds, steps) for steps in blocks if steps.rows * steps.repeats]
        return {name: self.step.place.xp.concat([p[name] for p in parts]) for name in parts[0]}
