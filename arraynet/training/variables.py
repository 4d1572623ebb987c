"""Everything about a model that training changes."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

from arraynet.arrays import Array, Arrays, Scalar
from arraynet.optimizers import Slots

COUNTERS = ("seed", "passes", "updates")


class Variables(NamedTuple):
    params: Arrays
    state: Arrays
    slots: Slots
    seed: Scalar
    passes: Scalar
    """How many training-mode passes have been made. With the seed, this is the random state."""

    def flat(self) -> dict[str, Any]:
        """One mapping, of the `COUNTERS` and of arrays with keys like "slots/0.weight/v"."""
        flat = dict(zip(COUNTERS, (self.seed, self.passes, self.slots.step), strict=True))
        flat |= {f"params/{name}": array for name, array in self.params.items()}
        flat |= {f"state/{name}": array for name, array in self.state.items()}
        for name, slots in self.slots.arrays.items():
            flat |= {f"slots/{name}/{slot}": array for slot, array in slots.items()}
        return flat

    @classmethod
    def from_flat(cls, flat: dict[str, Any]) -> Self:
        groups: dict[str, Arrays] = {"params": {}, "state": {}, "slots": {}}
        for key, array in flat.items():
            if key not in COUNTERS:
                group, _, name = key.partition("/")
                groups[group][name] = array
        slots: dict[str, Arrays] = {name: {} for name in groups["params"]}
        for key, array in groups["slots"].items():
            name, _, slot = key.rpartition("/")
            slots[name][slot] = array
        seed, passes, updates = (flat[name] for name in COUNTERS)
        return cls(groups["params"], groups["state"], Slots(updates, slots), seed, passes)

    def arrays(self) -> Arrays:
        return {key: array for key, array in self.flat().items() if key not in COUNTERS}

    def map(self, function: Callable[[Array], Array]) -> Self:
        """Apply `function` to every array."""
        return self.from_flat(self.flat() | {k: function(a) for k, a in self.arrays().items()})


class Bookmark(NamedTuple):
    """The variables at one moment, to go back to."""

    read: Callable[[], Variables]
    is_known_finite: bool = False
