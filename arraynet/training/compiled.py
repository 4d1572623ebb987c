"""The engine that traces a step, and has a back end compile it and hold the variables."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from arraynet.arrays import Arrays, dtype_name
from arraynet.compiler.graph import ELEMENTWISE, Graph, TraceError
from arraynet.compiler.interface import STATE, Bindable, Feed, Machine, Program, Steps
from arraynet.compiler.symbols import Symbol, as_symbol
from arraynet.compiler.tracing import TRACED, array_input, graph_of, number_input
from arraynet.training.eager import exact_blocks
from arraynet.training.step import Recipe, Step, Task
from arraynet.training.user_code import UserCode, user_parts
from arraynet.training.variables import COUNTERS, Bookmark, Variables

_MOST_PROGRAMS = 32
_FEWEST_BLOCK_ROWS = 16


class CompiledEngine:
    def __init__(self, variables: Variables, machine_type: type[Machine]) -> None:
        self._machine_type = machine_type
        self._machine: Machine | None = None
        self._known: Variables | None = variables
        """The machine's state, unless a step has changed it since it was last read."""
        self._bookmark: Bookmark | None = None
        self._forms = _forms(variables)
        self._recipe: Recipe | None = None
        self._user_code: UserCode | None = None
        self._programs: dict[Any, tuple[Graph, Program, bool]] = {}
        self._block_rows: int | None = None

    @property
    def variables(self) -> Variables:
        if self._known is None:
            assert self._machine is not None
            self._known = Variables.from_flat(self._machine.read())
        return self._known

    @variables.setter
    def variables(self, variables: Variables) -> None:
        if self._machine is not None and _forms(variables) == self._forms:
            held = self._known.flat() if self._known else {}
            self._known = self._bookmark = None
            self._machine.write({k: v for k, v in variables.flat().items() if v is not held.get(k)})
        else:
            self._machine, self._forms, self._programs = None, _forms(variables), {}
        self._known, self._bookmark = variables, None

    @property
    def updates(self) -> int:
        return self._machine.counter("updates") if self._machine else self.variables.slots.step

    def bookmark(self) -> Bookmark:
        if self._bookmark is None and (known := self._known):
            self._bookmark = Bookmark(lambda: known)
        elif self._bookmark is None:
            assert self._machine is not None
            read, is_finite = self._machine.read_later()
            self._bookmark = Bookmark(lambda: Variables.from_flat(read()), is_finite)
        return self._bookmark

    def run(self, step: Step, task: Task, feeds: Mapping[str, Feed], steps: Steps) -> Arrays:
        program, assigns = self._program(step, task, feeds, steps)
        if assigns:
            self._known = self._bookmark = None
        return program.run(feeds, steps)

    def bind(
        self, step: Step, task: Task, feeds: Mapping[str, Feed], steps: Steps
    ) -> Callable[[], Arrays | None] | None:
        """`run`, ready to be called again and again, where the back end and the code allow.

        A call gives None, and does nothing, once the user's code may have changed its meaning.
        """
        self._adopt(step.recipe)
        bindings = self._user_code and self._user_code.bindings
        if bindings and not bindings.unchanged():
            return None
        program, assigns = self._program(step, task, feeds, steps)
        if not isinstance(program, Bindable):
            return None
        bound = program.bind(feeds, steps)

        def guarded() -> Arrays | None:
            if bindings and not bindings.unchanged():
                return None
            if assigns:
                self._known = self._bookmark = None
            return bound()

        return guarded if assigns or bindings else bound

    def always_compiles(self, step: Step) -> bool:
        self._adopt(step.recipe)
        return self._user_code is None

    def _program(
        self, step: Step, task: Task, feeds: Mapping[str, Feed], steps: Steps
    ) -> tuple[Program, bool]:
        """The program, and whether it assigns state."""
        self._adopt(step.recipe)
        key = task, steps.rows, *[(name, feed.form()) for name, feed in feeds.items()]
        entry = self._programs.pop(key, None)
        if (self._user_code and not self._user_code.is_traced(key)) or entry is None:
            formula = functools.partial(self._outputs, step, task, feeds, steps.rows)
            if self._user_code:
                # One trace is true to one step, whatever the code reads.
                twice = entry is None or steps.repeats > 1
                graph = self._user_code.trace(key, formula, twice=twice)
            else:
                graph = graph_of(formula())
            if entry is None or entry[0] != graph:
                entry = self._load(graph, feeds)
        self._programs[key] = entry  # the last to be used is the last to be dropped
        return entry[1:]

    def blocks(self, step: Step, feeds: Mapping[str, Feed], rows: int, start: int) -> list[Steps]:
        """Steps that cover the rows, and may run past them so that few sizes are ever compiled."""
        if not self.always_compiles(step):
            return exact_blocks(rows, start)  # its rows may depend on each other
        if rows <= _FEWEST_BLOCK_ROWS:
            return [Steps(_rounded_up(rows), 1, start)]
        if self._block_rows is None:
            graph = graph_of(self._outputs(step, Step.outputs, {"x": feeds["x"]}, 1))
            fitting = self._machine_type.block_rows(_widest_row(graph))
            self._block_rows = max(_FEWEST_BLOCK_ROWS, 1 << fitting.bit_length() >> 1)
        blocks = exact_blocks(rows, start, self._block_rows)
        return [steps._replace(rows=_rounded_up(steps.rows)) for steps in blocks]

    def _adopt(self, recipe: Recipe) -> None:
        if recipe is self._recipe:
            return
        parts = list(user_parts(recipe))
        if (
            not self._recipe
            or self._user_code
            or parts
            or _at_rest(recipe) != _at_rest(self._recipe)
        ):
            self._programs = {}
        self._recipe, self._user_code = recipe, UserCode(parts) if parts else None

    def _load(self, graph: Graph, feeds: Mapping[str, Feed]) -> tuple[Graph, Program, bool]:
        if self._machine is None:
            self._machine = self._machine_type(self.variables.flat())
        if len(self._programs) >= _MOST_PROGRAMS:
            del self._programs[next(iter(self._programs))]
        assigns = any(name.startswith(STATE) for name, _ in graph.structure.outputs)
        return graph, self._machine.load(graph, feeds), assigns

    def _outputs(
        self, step: Step, task: Task, feeds: Mapping[str, Feed], rows: int
    ) -> dict[str, Any]:
        """Run the task on symbols."""
        state = {name: number_input(STATE + name, "int64") for name in COUNTERS}
        state |= {name: array_input(STATE + name, *form) for name, form in self._forms.items()}
        batch = {
            name: number_input(name, feed.dtype)
            if feed.part == "number"
            else array_input(name, feed.step_shape(rows), feed.dtype)
            for name, feed in feeds.items()
        }
        variables, results = task(step._replace(place=TRACED), Variables.from_flat(state), batch)
        after = variables.flat()
        if after.keys() != state.keys():
            raise TraceError(f"it adds or drops {sorted(after.keys() ^ state.keys())}")
        changed = {name: as_symbol(new) for name, new in after.items() if new is not state[name]}
        for name, new in changed.items():
            if _form(new) != _form(state[name]):
                raise TraceError(f"it changes the shape or dtype of {name}")
        return {STATE + name: new for name, new in changed.items()} | results


def _form(array: Any) -> tuple[Any, str]:
    return tuple(array.shape), array.kind if isinstance(array, Symbol) else dtype_name(array)


def _forms(variables: Variables) -> dict[str, tuple[Any, str]]:
    return {name: _form(array) for name, array in variables.arrays().items()}


def _at_rest(recipe: Recipe) -> Recipe:
    """The recipe without its learning rate, which programs are fed."""
    return replace(recipe, optimizer=replace(recipe.optimizer, lr=0.0))


def _rounded_up(rows: int) -> int:
    """To one of 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on."""
    grain = 1 << max(0, rows.bit_length() - 2)
    return -(-rows // grain) * grain


def _widest_row(graph: Graph) -> int:
    """The most elements in any array that is computed from a batch of one row."""
    from_data: dict[int, int] = {}
    for position, node in enumerate(graph.structure.nodes):
        is_feed = node.op == "input" and not node.attr.startswith(STATE)
        if is_feed or any(i in from_data for i in node.inputs):
            from_data[position] = math.prod(node.shape) * (is_feed or node.op in ELEMENTWISE)
    return max(from_data.values(), default=1)
