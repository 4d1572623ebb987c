"""What every layer provides, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

from arraynet.arrays import Array, Arrays, Namespace, Place, Scalar, Shape
from arraynet.derived import derive_unless_written, record_layer, recorded
from arraynet.initializers import Initializer, Xavier
from arraynet.peers import ALONE, Peers
from arraynet.random import Purpose, Stream

Initial: TypeAlias = tuple[Arrays, Arrays, Shape]
"""Parameters, state, and the shape of one output sample."""
Forward: TypeAlias = tuple[Array, Any, Arrays]
"""The output, whatever the backward pass will need, and the new state."""
Backward: TypeAlias = tuple[Array, Arrays]
"""The gradients of the input and of each parameter."""


class Context(NamedTuple):
    """The circumstances of one call to a layer."""

    xp: Namespace
    device: Any
    dtype: Any
    """The model's floating-point type, in `xp`."""
    training: bool
    step: Scalar
    """How many training passes came before this one."""
    random: Stream
    path: str = ""
    """The layer's position in the net, such as "2.0"."""
    initializer: Initializer = Xavier()
    """In `init`: the one that suits the activation that follows."""
    needs_input_gradient: bool = True
    """In `backward`: if false, the layer may return None for the input's gradient."""
    peers: Peers = ALONE
    """The processes that hold the rest of the batch, in data-parallel training."""

    @classmethod
    def start(
        cls,
        place: Place,
        dtype: str,
        *,
        training: bool = False,
        seed: Scalar = 0,
        step: Scalar = 0,
        purpose: Purpose = Purpose.FORWARD,
    ) -> Self:
        """The context of a whole net."""
        random = Stream.start(seed, purpose, step, place, dtype)
        return cls(place.xp, place.device, getattr(place.xp, dtype), training, step, random)

    def child(self, position: int, **changes: Any) -> Self:
        """The context of the layer at `position` inside this one."""
        path = join_path(self.path, position)
        return self._replace(random=self.random.child(position), path=path, **changes)


class Layer(ABC):
    """A frozen dataclass of settings, with three pure methods.

    Arrays come in as arguments and go out as results: a layer keeps none, and changes none.
    Only `forward` must be written. Without a `backward`, one is derived from it.
    """

    uses_batch_statistics: ClassVar[bool] = False
    """Whether training is unreliable on a very small batch, which `fit` then avoids."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        derive_unless_written(cls, Layer.backward, _recorded_forward)

    def init(self, shape: Shape, ctx: Context) -> Initial:
        """Create the layer's arrays for samples of this shape, which has no batch axis."""
        return {}, {}, shape

    @abstractmethod
    def forward(self, params: Arrays, state: Arrays, x: Array, ctx: Context) -> Forward:
        """Compute the output for a batch `x`, whose rows are samples."""

    def backward(self, params: Arrays, saved: Any, dy: Array, ctx: Context) -> Backward:
        """Turn the output's gradient `dy` into those of the input and the parameters."""
        return recorded(saved, self)(dy, ctx.needs_input_gradient)  # type: ignore[no-any-return]

    def initializer_before(self, after: Initializer) -> Initializer:
        """What suits weights that feed this layer, given what suits the layers after it."""
        return Xavier()

    def input_dtype(self, data: str, model: str) -> str:
        """As a net's first layer, the dtype in which it takes data of dtype `data`."""
        return model

    def valid_inputs(self, x: Array, xp: Namespace) -> tuple[Array, str] | None:
        """As a first layer that takes integers: which values are allowed, and the rule in words.

        `x` comes in floating point, so that fractions show.
        """
        return None

    def leaves(self, path: str = "") -> Iterator[tuple[str, "Layer"]]:
        """The innermost layers in order, each with its position."""
        yield path, self


def _recorded_forward(
    forward: Any, self: Layer, inherits: bool, params: Arrays, state: Arrays, x: Array, ctx: Context
) -> Forward:
    name = describe(self, ctx.path)
    return record_layer(partial(forward, self), name, inherits, params, state, x, ctx)


def join_path(path: str, name: object) -> str:
    return f"{path}.{name}" if path else str(name)


def describe(layer: Layer, path: str) -> str:
    """How errors and reports name a layer."""
    name = type(layer).__name__
    return f"layer {path} ({name})" if path else name
