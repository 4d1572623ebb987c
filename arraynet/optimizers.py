"""Optimizers. Each is a rule for one array, which the base class applies to a dict of them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeAlias

from arraynet.arrays import Array, Arrays, Namespace, Place, Scalar
from arraynet.schedules import Schedule
from arraynet.settings import real_number, settle_flag, settle_real

Updated: TypeAlias = tuple[Array, Arrays]
"""One parameter and its slots, after a step."""


class Slots(NamedTuple):
    """What an optimizer remembers between steps."""

    step: Scalar
    """How many updates have been made."""
    arrays: dict[str, Arrays]
    """For each parameter, its slots by name."""


def is_weight(name: str) -> bool:
    """Whether L2 and weight decay cover this parameter."""
    return str(name).endswith("weight")


def check_gradients_match(params: Mapping[str, Array], grads: Mapping[str, Array]) -> None:
    if params.keys() != grads.keys():
        odd = sorted(params.keys() ^ grads.keys())
        raise ValueError(f"gradients and parameters must have the same names, but differ in {odd}")
    for name, param in params.items():
        if grads[name].shape != param.shape:
            raise ValueError(
                f"the gradient of {name!r} has shape {tuple(grads[name].shape)}, but the "
                f"parameter has shape {tuple(param.shape)}"
            )


@dataclass(frozen=True)
class Optimizer(ABC):
    """A frozen dataclass of settings, where `lr` is a number or a schedule.

    >>> import numpy as np
    >>> optimizer, params = SGD(0.5), {"w": np.array([1.0, 2.0])}
    >>> slots = optimizer.init(params)
    >>> params, slots = optimizer.update(params, {"w": np.array([1.0, 1.0])}, slots)
    >>> params
    {'w': array([0.5, 1.5])}
    """

    lr: float | Schedule = 0.01

    slot_names: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.lr, Schedule):
            if callable(self.lr):
                raise ValueError(
                    f"lr must be a number or an instance of Schedule, not {self.lr!r}. For a rate "
                    "of your own, subclass Schedule and write its factor method."
                )
            settle_real(self, "lr")

    def initial_slots(self, param: Array, xp: Namespace) -> Arrays:
        """The slots of one parameter before the first step: zeros for each of `slot_names`."""
        return {name: xp.zeros_like(param) for name in self.slot_names}

    @abstractmethod
    def rule(
        self, param: Array, grad: Array, slots: Arrays, lr: Scalar, step: Scalar, xp: Namespace
    ) -> Updated:
        """Update one parameter. `step` counts from 1."""

    def decayed(self, weight: Array, lr: Scalar) -> Array:
        """A weight after decoupled decay, which comes before the rule."""
        return weight

    def init(self, params: Mapping[str, Array]) -> Slots:
        return Slots(0, {k: self.initial_slots(p, Place.of(p).xp) for k, p in params.items()})

    def update(
        self,
        params: Mapping[str, Array],
        grads: Mapping[str, Array],
        slots: Slots,
        lr: Scalar | None = None,
    ) -> tuple[Arrays, Slots]:
        """New parameters and slots after one step, at the rate `lr` if that is given."""
        check_gradients_match(params, grads)
        lr = self.rate(slots.step) if lr is None else lr
        step, new_params, new_slots = slots.step + 1, {}, {}
        for name, param in params.items():
            start = self.decayed(param, lr) if is_weight(name) else param
            new_params[name], new_slots[name] = self.rule(
                start, grads[name], slots.arrays[name], lr, step, Place.of(param).xp
            )
        return new_params, Slots(step, new_slots)

    def rate(self, step: int, epoch: int | None = None) -> float:
        """The learning rate after `step` updates and, inside `fit`, `epoch` epochs."""
        if not isinstance(self.lr, Schedule):
            return self.lr
        count = step if self.lr.unit == "step" else epoch
        if count is None:
            raise ValueError(
                f'{self.lr} counts epochs, which advance only in fit. Give it unit="step".'
            )
        return real_number("a schedule's rate", self.lr(count))


@dataclass(frozen=True)
class SGD(Optimizer):
    """`W -= lr g`."""

    def rule(
        self, param: Array, grad: Array, slots: Arrays, lr: Scalar, step: Scalar, xp: Namespace
    ) -> Updated:
        return param - lr * grad, slots


@dataclass(frozen=True)
class Momentum(Optimizer):
    """`v = beta v - lr g`, then `W += v`.

    With `average`, `v = beta v + (1 - beta) g`, then `W -= lr v`. With `nesterov`, either form
    moves by what `v` would become if the same gradient came again.
    """

    beta: float = 0.9
    average: bool = False
    nesterov: bool = False

    slot_names: ClassVar[tuple[str, ...]] = ("v",)

    def __post_init__(self) -> None:
        super().__post_init__()
        settle_real(self, "beta", below=1)
        settle_flag(self, "average")
        settle_flag(self, "nesterov")

    def rule(
        self, param: Array, grad: Array, slots: Arrays, lr: Scalar, step: Scalar, xp: Namespace
    ) -> Updated:
        push = (1 - self.beta) * grad if self.average else -lr * grad
        v = self.beta * slots["v"] + push
        move = self.beta * v + push if self.nesterov else v
        return (param - lr * move if self.average else param + move), {"v": v}


@dataclass(frozen=True)
class AdaGrad(Optimizer):
    """`h += g g`, then `W -= lr g / (sqrt(h) + eps)`."""

    eps: float = 1e-7

    slot_names: ClassVar[tuple[str, ...]] = ("h",)

    def __post_init__(self) -> None:
        super().__post_init__()
        settle_real(self, "eps", positive=True)

    def rule(
        self, param: Array, grad: Array, slots: Arrays, lr: Scalar, step: Scalar, xp: Namespace
    ) -> Updated:
        h = slots["h"] + grad * grad
        return param - lr * grad / (xp.sqrt(h) + self.eps), {"h": h}


@dataclass(frozen=True)
class RMSProp(Optimizer):
    """`s = beta s + (1 - beta) g g`, then `W -= lr g / (sqrt(s) + eps)`."""

    lr: float | Schedule = 0.001
    beta: float = 0.9
    eps: float = 1e-8

    slot_names: ClassVar[tuple[str, ...]] = ("s",)

    def __post_init__(self) -> None:
        super().__post_init__()
        settle_real(self, "beta", below=1)
        settle_real(self, "eps", positive=True)

    def rule(
        self, param: Array, grad: Array, slots: Arrays, lr: Scalar, step: Scalar, xp: Namespace
    ) -> Updated:
        s = self.beta * slots["s"] + (1 - self.beta) * grad * grad
        return param - lr * grad / (xp.sqrt(s) + self.eps), {"s": s}


@dataclass(frozen=True)
class Adam(Optimizer):
    """`v = beta1 v + (1 - beta1) g` and `s = beta2 s + (1 - beta2) g g`.

    Each is divided by `1 - beta ** t`, and then `W -= lr v / (sqrt(s) + eps)`. Weight decay is
    decoupled: `W -= lr weight_decay W`.
    """

    lr: float | Schedule = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    weight_decay: float = 0.0

    slot_names: ClassVar[tuple[str, ...]] = ("v", "s")

    def __post_init__(self) -> None:
        super().__post_init__()
        settle_real(self, "beta1", below=1)
        settle_real(self, "beta2", below=1)
        settle_real(self, "eps", positive=True)
        settle_real(self, "weight_decay")

    def decayed(self, weight: Array, lr: Scalar) -> Array:
        return weight * (1 - lr * self.weight_decay) if self.weight_decay else weight

    def rule(
        self, param: Array, grad: Array, slots: Arrays, lr: Scalar, step: Scalar, xp: Namespace
    ) -> Updated:
        v = self.beta1 * slots["v"] + (1 - self.beta1) * grad
        s = self.beta2 * slots["s"] + (1 - self.beta2) * grad * grad
        # The same update, with the corrections gathered into scalars to save passes over arrays.
        root = (1 - self.beta2**step) ** 0.5
        size = lr * root / (1 - self.beta1**step)
        return param - size * v / (xp.sqrt(s) + self.eps * root), {"v": v, "s": s}
