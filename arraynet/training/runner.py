"""Owns a built model's variables, and runs steps on them with the right engine."""

import inspect
import os
import threading
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from arraynet.arrays import Arrays, Place
from arraynet.compiler.interface import CompileError, Feed, Machine, NotFiniteError, Steps
from arraynet.training.conversion import check_finite
from arraynet.training.eager import EagerEngine, exact_blocks
from arraynet.training.replays import MOST_REPLAYS, Replay, with_own_arrays
from arraynet.training.sparse import SparseRows, accepts_sparse
from arraynet.training.step import Step, Task
from arraynet.training.variables import Bookmark, Variables

if TYPE_CHECKING:
    from arraynet.training.compiled import CompiledEngine

Kept = TypeVar("Kept")


class Runner:
    def __init__(self, step: Step, variables: Variables, compile: bool | None) -> None:
        self.param_shapes = {name: tuple(p.shape) for name, p in variables.params.items()}
        self._step = step
        self._replays: dict[Any, Replay] = {}
        self._must_compile = compile is True
        self._engine: EagerEngine | CompiledEngine = EagerEngine(variables)
        self._lock = threading.RLock()
        if machine_type := _back_end(step.place, compile):
            from arraynet.training import compiled

            self._engine = compiled.CompiledEngine(variables, machine_type)

    @property
    def step(self) -> Step:
        return self._step

    @step.setter
    def step(self, step: Step) -> None:
        with self._lock:
            self._step, self._replays = step, {}

    @property
    def checks_feeds(self) -> bool:
        """Whether a run refuses a feed that is not finite, which spares a pass over it."""
        engine = self._engine
        return not isinstance(engine, EagerEngine) and engine.always_compiles(self._step)

    @property
    def variables(self) -> Variables:
        """The values now. Later steps leave these arrays alone, and so must the caller."""
        with self._lock, self.step.place.active():
            return self._engine.variables

    @variables.setter
    def variables(self, variables: Variables) -> None:
        with self._lock, self.step.place.active():
            self._engine.variables, self._replays = variables, {}

    @property
    def updates(self) -> int:
        with self._lock:
            return self._engine.updates

    def bookmark(self) -> Bookmark:
        with self._lock, self.step.place.active():
            return self._engine.bookmark()

    @accepts_sparse
    def run(self, task: Task, feeds: dict[str, Feed], steps: Steps) -> Arrays:
        """Run `task` on each batch, and join each of its results along the first axis."""
        with self._lock, self.step.place.active():
            try:
                return self._engine.run(self.step, task, feeds, steps)
            except NotFiniteError:
                _say_where(feeds)
                raise
            except CompileError as error:
                if self._must_compile:
                    raise
                cause = str(error)
            # If the code is simply wrong, this raises its own error, and nothing has changed.
            eager = EagerEngine(self._engine.variables)
            results = eager.run(self.step, task, feeds, steps)
            self._engine = eager
        _warn(f"{cause}. The model runs uncompiled; pass compile=False to accept that.")
        return results

    def map_rows(
        self, task: Task, feeds: dict[str, Feed], rows: int, start: int = 0, key: Any = None
    ) -> Arrays:
        """Run a task whose results have a row for each row of the data, in blocks."""
        if isinstance(feeds["x"].array, SparseRows):
            blocks = exact_blocks(rows, start)
        else:
            with self._lock:
                blocks = self._engine.blocks(self.step, feeds, rows, start)
        parts = [self.run(task, feeds, steps) for steps in blocks]
        if len(blocks) == 1:
            self.remember(key, task, feeds, blocks[0])
            return {name: result[:rows, ...] for name, result in parts[0].items()}
        return {n: self.step.place.xp.concat([p[n] for p in parts])[:rows, ...] for n in parts[0]}

    def remember(self, key: Any, task: Task, feeds: dict[str, Feed], steps: Steps) -> None:
        """Prepare to `replay` this run, unless `key` is None."""
        with self._lock:
            # Indices need more checks than a run makes.
            takes_indices = "x" in feeds and feeds["x"].dtype != self.step.dtype
            if key is None or takes_indices or isinstance(self._engine, EagerEngine):
                return
            if len(self._replays) >= MOST_REPLAYS:
                self._replays = {}
            feeds = with_own_arrays(feeds)
            if run := self._engine.bind(self.step, task, feeds, steps):
                self._replays[key] = Replay([feed.array for feed in feeds.values()], run)

    def remembers(self, key: Any) -> bool:
        return key in self._replays

    def replay(self, key: Any, keep: Callable[[Arrays], Kept], *values: Any) -> Kept | None:
        """A remembered run on these values of its feeds. `keep` copies from its results.

        None if there is no such run, it is out of date, or a value is not finite: `run` then
        gives the results or the error.
        """
        with self._lock:
            if (replay := self._replays.get(key)) is None:
                return None
            for position, array in enumerate(replay.inputs):  # a strict zip is slower
                array[...] = values[position]
            try:
                results = replay.run()
            except NotFiniteError:
                return None
            return None if results is None else keep(results)


def _say_where(feeds: dict[str, Feed]) -> None:
    for name, feed in feeds.items():
        group, _, key = name.partition("/")
        check_finite(feed.array, f"{group}[{key!r}]" if key else name, feed.dtype)


def _back_end(place: Place, compile: bool | None) -> type[Machine] | None:
    """Back ends are imported when first used, since they are slow to import."""
    if compile is not False and place.library == "numpy":
        from arraynet.compiler.cpu.machine import CpuMachine

        return CpuMachine
    # Not by default, until the test suite has passed on a real GPU.
    if compile and place.library == "cupy":
        from arraynet.compiler.cuda.machine import CudaMachine

        return CudaMachine
    if compile:
        raise CompileError(
            f"compile=True needs NumPy or CuPy arrays, but the data is in {place}. Leave it out to "
            "run the formulas as written."
        )
    return None


def _warn(message: str) -> None:
    """At the user's own line."""
    package = str(Path(__file__).parent.parent) + os.sep
    frames = traceback.walk_stack(inspect.currentframe())
    inside = [frame.f_code.co_filename.startswith(package) for frame, _ in frames]
    warnings.warn(message, RuntimeWarning, stacklevel=inside.index(False) + 1)
