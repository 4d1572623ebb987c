"""Backward passes for the layers and losses that have only a forward pass.

The forward pass runs on a tape, which records it anew at every call. The output and the gradients
come from that one record, so they agree whatever the code draws or reads.
"""

import copy
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Protocol

from arraynet.arrays import Array, Arrays, Namespace, Place, Shape, dtype_name
from arraynet.random import Stream

if TYPE_CHECKING:
    from arraynet.layers.base import Backward, Context, Forward


class Tape(Protocol):
    """Records formulas on stand-ins for arrays."""

    place: Place
    """Where the stand-ins live."""

    def watch(self, array: Array) -> Array:
        """A stand-in for `array`."""

    def values(self, results: Arrays) -> Arrays:
        """The arrays that these results stand for."""

    def gradients(self, output: Array, d_output: Array, watched: Arrays) -> Arrays:
        """The gradients of the `watched` stand-ins, given that of the result `output`."""


_new_tape: Callable[[Place], Tape]


def record_with(new_tape: Callable[[Place], Tape]) -> None:
    """The package hands in the tracer's tape, so that the maths need not import the compiler."""
    global _new_tape
    _new_tape = new_tape


class _Record(NamedTuple):
    """What a recorded forward pass saves."""

    backward: Callable[..., Any]


def derive_unless_written(cls: Any, default: Any, record: Callable[..., Any]) -> None:
    """Unless the class has a `backward` for its `forward`, send that through `record`.

    The `default` backward pass plays the record back. `record` is given the forward pass, the
    object, whether an inherited backward pass can serve if tracing fails, and the arguments.
    """
    forward, inherited = cls.forward, cls.backward
    # A built-in backward pass is wrong for a forward pass that a user has changed.
    if inherited is not default and _is_built_in(cls, "backward") > _is_built_in(cls, "forward"):

        def either(self: Any, *arguments: Any, **named: Any) -> Any:
            is_recorded = any(isinstance(a, _Record) for a in (*arguments, *named.values()))
            return (default if is_recorded else inherited)(self, *arguments, **named)

        vars(either)["plays_records"] = True
        cls.backward = either

    def plays_records(owner: Any) -> bool:
        return owner.backward is default or hasattr(owner.backward, "plays_records")

    @functools.wraps(forward)
    def recording(self: Any, *arguments: Any, **named: Any) -> Any:
        if not plays_records(type(self)):  # a subclass has written one after all
            return forward(self, *arguments, **named)
        return record(forward, self, type(self).backward is not default, *arguments, **named)

    if plays_records(cls) and not hasattr(forward, "records"):
        vars(recording)["records"] = True
        cls.forward = recording


def _is_built_in(cls: type, method: str) -> bool:
    owner = next(base for base in cls.__mro__ if method in vars(base))
    return owner.__module__.startswith("arraynet.")


def recorded(saved: Any, owner: object) -> Callable[..., Any]:
    """The backward pass that a recorded forward pass saved."""
    if not isinstance(saved, _Record):
        raise TypeError(
            f"the derived backward pass of {type(owner).__name__} must be given what its forward "
            "pass saved, and cannot be called from a written one"
        )
    return saved.backward


def record_layer(
    forward: Callable[..., "Forward"],
    name: str,
    inherits: bool,
    params: Arrays,
    state: Arrays,
    x: Array,
    ctx: "Context",
) -> "Forward":
    """Run `forward`. What it saves is replaced by the record."""
    random = copy.copy(ctx.random)  # a stream moves on with each draw

    def checked(*arguments: Any) -> Any:
        return _unpacked(forward(*arguments), name, ("y", "None", "state"))

    def record(source: Stream) -> "Forward":
        tape = _new_tape(Place(ctx.xp, ctx.device))
        watched = {key: tape.watch(array) for key, array in _joined(x, params).items()}
        dtype = tape.place.xp.float32 if ctx.dtype == ctx.xp.float32 else tape.place.xp.float64
        taped = ctx._replace(
            **tape.place._asdict(), dtype=dtype, random=_TapedStream(source, tape, dtype)
        )
        old_state = {key: tape.watch(array) for key, array in state.items()}
        own = {key: watched[key] for key in params}
        y, _, new_state = checked(own, old_state, watched[_INPUT], taped)

        def backward(dy: Array, needs_input_gradient: bool) -> "Backward":
            wants_dx = needs_input_gradient and "float" in dtype_name(x)
            grads = tape.gradients(y, dy, watched if wants_dx else own)
            return grads.pop(_INPUT, None), grads

        values = tape.values(_joined(y, new_state))
        return values.pop(_INPUT), _Record(backward), values

    def backward_later(dy: Array, needs_input_gradient: bool) -> Any:
        try:
            backward = record(copy.copy(random))[1].backward
        except Exception as error:
            _refuse(name, error)
        return backward(dy, needs_input_gradient)

    if ctx.training or inherits:
        try:
            return record(ctx.random)
        except Exception as error:
            # A plain bug raises again below. Code that only cannot be traced is of use as long as
            # no gradient must pass it, as ahead of the first parameters.
            ctx, saved = ctx._replace(random=random), _refusal(name, error)
    else:
        saved = _Record(backward_later)  # inference seldom needs one, so it does not trace
    y, own_saved, new_state = checked(params, state, x, ctx)
    return y, own_saved if inherits else saved, new_state


def record_loss(
    forward: Callable[..., tuple[Array, Any]],
    name: str,
    inherits: bool,
    output: Array,
    target: Array,
    xp: Namespace,
) -> tuple[Array, Any]:
    """Run `forward`. What it saves is replaced by the record."""

    def checked(*arguments: Any) -> tuple[Array, Any]:
        rows, saved = _unpacked(forward(*arguments), name, ("rows", "None"))
        if tuple(rows.shape) != (output.shape[0],):
            raise ValueError(
                f"{name} must give one loss for each row, in shape {(output.shape[0],)}, but gives "
                f"shape {tuple(rows.shape)}"
            )
        return rows, saved

    try:
        tape = _new_tape(Place.of(output))
        watched = {_INPUT: tape.watch(output)}
        rows, _ = checked(watched[_INPUT], tape.watch(target), tape.place.xp)
        losses = tape.values({"rows": rows})["rows"]
    except Exception as error:
        refusal = _refusal(name, error)
    else:
        return losses, _Record(lambda d_rows: tape.gradients(rows, d_rows, watched)[_INPUT])
    losses, own_saved = checked(output, target, xp)
    return losses, own_saved if inherits else refusal


_INPUT = ""
"""The key of a layer's input or output, among its named arrays."""


def _joined(array: Array, named: Arrays) -> Arrays:
    return {_INPUT: array, **named}


def _unpacked(result: Any, name: str, parts: tuple[str, ...]) -> Any:
    if not isinstance(result, tuple) or len(result) != len(parts):
        raise TypeError(f"the forward pass of {name} must end in `return {', '.join(parts)}`")
    return result


def _refuse(name: str, cause: Exception) -> NoReturn:
    raise TypeError(
        f"{name} has no backward pass, and none can be derived, as its forward pass cannot be "
        f"traced: {cause}. Use only the functions of xp, with xp.where in place of a branch on a "
        "value, or write a backward method."
    ) from cause


def _refusal(name: str, cause: Exception) -> _Record:
    return _Record(lambda *_: _refuse(name, cause))


class _TapedStream(Stream):
    """Gives stand-ins for the very numbers that another stream draws."""

    def __init__(self, source: Stream, tape: Tape, dtype: Any) -> None:
        super().__init__((0, 0), tape.place, dtype)
        self._source, self._tape = source, tape

    def __copy__(self) -> Stream:
        return _TapedStream(copy.copy(self._source), self._tape, self._dtype)

    def child(self, position: int) -> Stream:
        return _TapedStream(self._source.child(position), self._tape, self._dtype)

    def bits(self, shape: Shape) -> Array:
        return self._tape.watch(self._source.bits(shape))

    def permutation(self, count: int) -> Array:
        return self._tape.watch(self._source.permutation(count))
