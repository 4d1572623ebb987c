"""Layers applied one after another."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from arraynet.arrays import Array, Arrays, Namespace, Shape
from arraynet.initializers import Initializer
from arraynet.layers.base import Backward, Context, Forward, Initial, Layer, join_path


@dataclass(frozen=True, init=False)
class Sequential(Layer):
    """A chain of layers. Their arrays are keyed by position, as in "0.weight"."""

    layers: tuple[Layer, ...]

    def __init__(self, *layers: Layer) -> None:
        for position, layer in enumerate(layers):
            if not isinstance(layer, Layer):
                name = type(self).__name__
                raise TypeError(
                    f"{name} takes layers, as in {name}(Dense(8), ReLU()), but argument {position} "
                    f"is {layer!r}"
                )
        object.__setattr__(self, "layers", layers)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.layers))})"

    def init(self, shape: Shape, ctx: Context) -> Initial:
        params: Arrays = {}
        state: Arrays = {}
        suited = self._suited_initializers(ctx.initializer)
        for i, layer in enumerate(self.layers):
            own_params, own_state, shape = layer.init(
                shape, ctx.child(i, initializer=suited[i + 1])
            )
            params |= _prefixed(i, own_params)
            state |= _prefixed(i, own_state)
        return params, state, shape

    def forward(self, params: Arrays, state: Arrays, x: Array, ctx: Context) -> Forward:
        params_of, state_of = self.by_layer(params), self.by_layer(state)
        saved, new_state = [], {}
        for i, layer in enumerate(self.layers):
            x, own_saved, own_state = layer.forward(params_of[i], state_of[i], x, ctx.child(i))
            saved.append(own_saved)
            new_state.update(_prefixed(i, own_state))
        return x, saved, new_state

    def backward(self, params: Arrays, saved: Any, dy: Array, ctx: Context) -> Backward:
        params_of, grads = self.by_layer(params), {}
        # Nothing before the first layer with parameters has a use for a gradient.
        first = next((i for i, own in enumerate(params_of) if own), len(self.layers))
        for i in reversed(range(0 if ctx.needs_input_gradient else first, len(self.layers))):
            child = ctx.child(i, needs_input_gradient=ctx.needs_input_gradient or i > first)
            dy, own_grads = self.layers[i].backward(params_of[i], saved[i], dy, child)
            grads.update(_prefixed(i, own_grads))
        return dy, grads

    def by_layer(self, arrays: Arrays) -> list[Arrays]:
        """Each layer's own arrays, under its own names for them."""
        groups: list[Arrays] = [{} for _ in self.layers]
        for key, array in arrays.items():
            position, _, name = key.partition(".")
            groups[int(position)][name] = array
        return groups

    def initializer_before(self, after: Initializer) -> Initializer:
        return self._suited_initializers(after)[0]

    def _suited_initializers(self, after: Initializer) -> list[Initializer]:
        """What suits the weights before each layer, and then those after the last."""
        suited = [after]
        for layer in reversed(self.layers):
            suited.append(layer.initializer_before(suited[-1]))
        return suited[::-1]

    def input_dtype(self, data: str, model: str) -> str:
        return self.layers[0].input_dtype(data, model) if self.layers else model

    def valid_inputs(self, x: Array, xp: Namespace) -> tuple[Array, str] | None:
        return self.layers[0].valid_inputs(x, xp) if self.layers else None

    def leaves(self, path: str = "") -> Iterator[tuple[str, Layer]]:
        for i, layer in enumerate(self.layers):
            yield from layer.leaves(join_path(path, i))


def _prefixed(position: int, arrays: Arrays) -> Arrays:
    return {f"{position}.{name}": array for name, array in arrays.items()}
