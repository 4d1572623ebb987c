"""The single steps of a user's own loop. Each first tries to replay the last one like it."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from arraynet.arrays import Array, Arrays, to_numpy
from arraynet.compiler.interface import Feed, Steps
from arraynet.training.assignment import arrays_like
from arraynet.training.conversion import check_finite
from arraynet.training.fitting import DivergenceError, learning_rates
from arraynet.training.replays import replay_key
from arraynet.training.runner import Runner
from arraynet.training.schema import Examples, Schema
from arraynet.training.step import Step, Task


def run_batch(
    task: Task,
    built: tuple[Schema, Runner] | None,
    checked: Callable[[Any, Any, Any], tuple[Runner, Examples]],
    x: Any,
    y: Any,
    sample_weight: Any,
) -> tuple[float, Arrays]:
    """The loss and the other results. `checked` makes every check, and builds the model."""
    key = replay_key(task, x, y) if sample_weight is None else None
    results, updates = None, task is not Step.gradients
    if built and built[1].remembers(key):
        schema, runner = built
        with schema.place.active():
            targets = schema.targets(runner.step.recipe.loss, y, "y").array
        rates = [learning_rates(runner).array] if updates else []
        results = runner.replay(key, _copies, x, targets, *rates)
    if results is None:
        runner, (feeds, rows) = checked(x, y, sample_weight)
        feeds = feeds | {"lr": learning_rates(runner)} if updates else feeds
        results = runner.run(task, feeds, Steps(rows))
        runner.remember(key, task, feeds, Steps(rows))
    return _finite_loss(results.pop("loss")), results


def apply_gradients(schema: Schema, runner: Runner, grads: Mapping[str, Any]) -> None:
    task, shapes, key = Step.apply_gradients, runner.param_shapes, None
    if shapes and isinstance(grads, Mapping) and grads.keys() == shapes.keys():
        ordered = [grads[name] for name in shapes]
        key = replay_key(task, *ordered)
        if runner.replay(key, _copies, *ordered, learning_rates(runner).array) is not None:
            return
    feeds = {}
    with schema.place.active():
        for name, grad in arrays_like(grads, shapes, "grads", schema.place).items():
            if not runner.checks_feeds:
                check_finite(grad, f"grads[{name!r}]", schema.dtype)
            feeds[f"grads/{name}"] = Feed(grad, schema.dtype, "whole")
    feeds["lr"] = learning_rates(runner)
    runner.run(task, feeds, Steps(1))
    runner.remember(key, task, feeds, Steps(1))


def _copies(results: Arrays) -> Arrays:
    return {name: result.copy() for name, result in results.items()}


def _finite_loss(losses: Array) -> float:
    loss = float(to_numpy(losses)[0])
    if not math.isfinite(loss):
        raise DivergenceError(
            f"training diverged: this batch's loss is {loss}, so it has changed no weight. Lower "
            "the learning rate, standardize the data, or set clip_norm."
        )
    return loss
