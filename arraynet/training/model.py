"""The model: the library's only mutable object."""

import os
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from arraynet.arrays import Array, Arrays, Place
from arraynet.layers import Layer
from arraynet.losses import Loss
from arraynet.optimizers import Optimizer
from arraynet.settings import whole_number
from arraynet.training import own_loop
from arraynet.training.assignment import checked_like, read_only_copies, shares_slots
from arraynet.training.batches import ArrayData, BatchSource, StreamData
from arraynet.training.building import initialize, standardized, standardizer
from arraynet.training.callbacks import Callback
from arraynet.training.conversion import as_array
from arraynet.training.fitting import (
    Fit,
    check_options,
    mean_scores,
)
from arraynet.training.history import History
from arraynet.training.ranks import ONE_PROCESS, Ranks, joined
from arraynet.training.replays import replay_key
from arraynet.training.runner import Runner
from arraynet.training.schema import Examples, Schema, as_samples, require_rows
from arraynet.training.snapshot import Snapshot
from arraynet.training.step import Recipe, Step, Task
from arraynet.training.summary import summarize
from arraynet.training.variables import Variables
from arraynet.training.weighting import weighting


class Model:
    """A net with its loss, its optimizer and everything that it has learnt.

    Args:
        l2: Adds `l2 / 2 * sum(W * W)` over the weights to the objective, not to reported losses.
        clip_norm: The largest joint norm of the gradients.
        seed: Fixes the initial weights, batch order and dropout masks. By default, one is drawn.
        dtype: "float32" or "float64". By default, float64 for float64 data and otherwise float32.
        compile: None takes the fastest proven path, False runs the formulas as written, and True
            compiles or raises.
    """

    epochs: int
    """How many epochs `fit` has finished."""
    _recipe: Recipe

    def __init__(
        self,
        net: Layer,
        *,
        loss: Loss,
        optimizer: Optimizer,
        l2: float = 0.0,
        clip_norm: float | None = None,
        seed: int | None = None,
        dtype: str | None = None,
        compile: bool | None = None,
    ) -> None:
        seed = secrets.randbits(63) if seed is None else whole_number("seed", seed, least=0)
        if seed >= 2**63:
            raise ValueError(f"seed must be below 2**63, not {seed}")
        if dtype is not None and dtype not in ("float32", "float64", np.float32, np.float64):
            raise ValueError(f'dtype must be "float32" or "float64", not {dtype!r}')
        if compile not in (None, False, True):
            raise ValueError(f"compile must be None, False or True, not {compile!r}")
        dtype = None if dtype is None else np.dtype(dtype).name
        self._restore(Snapshot(Recipe(net, loss, optimizer, l2, clip_norm), seed, dtype, compile))

    def __repr__(self) -> str:
        return f"Model({self.net}, loss={self.loss}, optimizer={self.optimizer})"

    @property
    def net(self) -> Layer:
        return self._recipe.net

    @property
    def loss(self) -> Loss:
        return self._recipe.loss

    @property
    def seed(self) -> int:
        return self._seed

    @property
    def optimizer(self) -> Optimizer:
        """It can be replaced between steps, and keeps its slots if only its numbers change."""
        return self._recipe.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer) -> None:
        recipe = replace(self._recipe, optimizer=optimizer)
        if self._built:
            schema, runner = self._built
            if not shares_slots(self.optimizer, optimizer):
                with schema.place.active():
                    slots = optimizer.init(runner.variables.params)
                runner.variables = runner.variables._replace(slots=slots)
            runner.step = runner.step._replace(recipe=recipe)
        self._recipe = recipe

    @property
    def params(self) -> Mapping[str, Array]:
        """Read-only copies, with keys like "0.weight". Assign a whole mapping to change them."""
        schema, runner = self._require_built()
        return read_only_copies(runner.variables.params, schema.place)

    @params.setter
    def params(self, params: Mapping[str, Any]) -> None:
        schema, runner = self._require_built()
        params = checked_like(params, runner.variables.params, "params", schema.place)
        runner.variables = runner.variables._replace(params=params)

    @property
    def state(self) -> Mapping[str, Array]:
        """Like `params`, for what is measured and not trained, such as "1.mean"."""
        schema, runner = self._require_built()
        return read_only_copies(runner.variables.state, schema.place)

    @state.setter
    def state(self, state: Mapping[str, Any]) -> None:
        schema, runner = self._require_built()
        state = checked_like(state, runner.variables.state, "state", schema.place)
        runner.variables = runner.variables._replace(state=state)

    def build(self, x: Any) -> Self:
        """Create the parameters for data like `x`, and fit a Standardize layer to it.

        A model that is built already only checks that `x` suits it.
        """
        x = as_samples(x, "x", self._place)
        require_rows(x.shape[0], "x")
        schema, fresh = self._draft(x)
        with schema.place.active():
            schema.inputs(self.net, x)
            self._adopt(schema, fresh, [x])
        return self

    def fit(
        self,
        x: Any,
        y: Any = None,
        *,
        epochs: int,
        batch_size: int = 128,
        shuffle: bool = True,
        validation: tuple[Any, Any] | None = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        callbacks: Iterable[Callback] = (),
        progress: bool | None = None,
        comm: Any = None,
    ) -> History:
        """Train for `epochs` more epochs.

        Args:
            x: Samples in rows or, without `y`, a re-iterable of `(x, y)` batches.
            validation: A pair `(x, y)` to score after each epoch.
            sample_weight: A weight for each row.
            class_weight: A mapping from class to weight, a weight for each class, or "balanced".
                The rows' weights are scaled to mean 1 over the whole training set.
            progress: Whether to show a bar. By default, only on a terminal.
            comm: An mpi4py communicator, whose ranks train rank 0's model together. Each passes
                its own rows, and `batch_size` counts those of all ranks.

        Raises:
            DivergenceError: After putting the model back in a sound earlier state.
        """
        with joined(comm) as ranks:
            epochs, callbacks = whole_number("epochs", epochs, 0), tuple(callbacks)
            batch_size = whole_number("batch_size", batch_size)
            check_options(y, validation, sample_weight, callbacks, ranks)
            ranks.require_same({"epochs": epochs, "batch_size": batch_size})
            source = BatchSource(x, self._place) if y is None else None
            x, y = source.first if source else (as_samples(x, "x", self._place), y)
            self._follow_first(ranks, x)
            recipe, (schema, fresh) = self._recipe, self._draft(x)
            with schema.place.active():
                y = as_array(y, "y", schema.place, owner="x")
                # The first epoch reads every row, and is undone if one is not finite.
                checks = self._runner_checks and epochs > 0 and not source and ranks.size == 1
                examples = schema.examples(recipe, x, y, sample_weight, runner_checks=checks)
                schema = schema._replace(flat_targets=y.ndim == 1)
                ranks.require_like_data(schema, sample_weight, class_weight)
                data: ArrayData | StreamData
                if source:
                    data = StreamData(recipe, schema, source)
                else:
                    data = ArrayData(recipe, schema, examples, batch_size, shuffle, ranks)
                dev = None
                if validation:
                    dev = schema.examples(recipe, *validation, prefix="validation ")
                weights = weighting(schema, self.loss, data, sample_weight, class_weight, ranks)
                self._adopt(schema, fresh, (part.feeds["x"].array for part in data), ranks)
            if fresh:
                self._follow_first(ranks, x)  # an initializer may not be a function of the seed
            fit = Fit(self, self._require_built()[1], data, weights, dev, ranks)
            history = fit.run(epochs, callbacks, progress)
            self._follow_first(ranks, x)  # a callback or a user's layer may have gone its own way
            return history

    def train_step(self, x: Any, y: Any, *, sample_weight: Any = None) -> float:
        """Take one step on one batch, and return its loss. Weights are used as given."""
        task = Step.train_if_finite
        return own_loop.run_batch(task, self._built, self._batch, x, y, sample_weight)[0]

    def gradients(self, x: Any, y: Any, *, sample_weight: Any = None) -> tuple[float, Arrays]:
        """The loss and the gradients, L2 included, from a training-mode pass.

        It draws fresh dropout masks and updates BatchNorm's statistics, but not the parameters.
        """
        task = Step.gradients
        loss, results = own_loop.run_batch(task, self._built, self._batch, x, y, sample_weight)
        schema, runner = self._require_built()
        return loss, {
            name: schema.place.xp.reshape(results[f"grads/{name}"], shape)
            for name, shape in runner.param_shapes.items()
        }

    def apply_gradients(self, grads: Mapping[str, Any]) -> None:
        """Clip the gradients if `clip_norm` is set, and let the optimizer take a step."""
        own_loop.apply_gradients(*self._require_built(), grads)

    def __call__(self, x: Any) -> Array:
        """The net's raw outputs, in inference mode."""
        return self._infer(Step.outputs, x)

    def predict(self, x: Any) -> Array:
        """Labels or values. A single output comes as a vector if the training targets did."""
        predictions = self._infer(Step.predictions, x)
        flat = self._require_built()[0].flat_targets and tuple(predictions.shape[1:]) == (1,)
        return predictions[:, 0] if flat else predictions

    def predict_proba(self, x: Any) -> Array:
        """The probability that each output stands for."""
        return self._infer(Step.probabilities, x)

    def evaluate(self, x: Any, y: Any) -> dict[str, float]:
        """The mean "loss" in inference mode and, for a classifier, the "accuracy"."""
        schema, runner = self._require_built()
        with schema.place.active():
            examples = schema.examples(self._recipe, x, y, runner_checks=runner.checks_feeds)
            return mean_scores(runner, examples)

    def summary(self) -> str:
        """A table of the layers, with their output shapes and parameter counts."""
        return summarize(self.net, self._require_built()[0].input_shape)

    def to(self, like: Array) -> Self:
        """Move this model to the library and device of the array `like`."""
        self._restore(self.snapshot().to(Place.of(as_array(like, "like"))))
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole model to one file for `load`. A failure leaves any old file whole."""
        from arraynet.formats import checkpoint  # it imports this module

        checkpoint.save(self.snapshot(), path)

    def snapshot(self) -> Snapshot:
        """The whole model as it is now. Further training does not change it."""
        built = (self._built[0], self._built[1].variables) if self._built else None
        return Snapshot(self._recipe, self._seed, self._dtype, self._compile, self.epochs, built)

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot) -> Self:
        model = cls.__new__(cls)
        model._restore(snapshot)
        return model

    def __getstate__(self) -> Snapshot:
        return self.snapshot()

    def __setstate__(self, snapshot: Snapshot) -> None:
        self._restore(snapshot)

    def _restore(self, snapshot: Snapshot) -> None:
        built = None
        if snapshot.built:
            schema, variables = snapshot.built
            step = Step(snapshot.recipe, schema.place, schema.dtype)
            built = schema, Runner(step, variables, snapshot.compile)
        self._recipe, self._seed, self._dtype, self._compile, self.epochs, _ = snapshot
        self._built: tuple[Schema, Runner] | None = built

    @property
    def _place(self) -> Place | None:
        return self._built[0].place if self._built else None

    @property
    def _runner_checks(self) -> bool:
        return self._built is not None and self._built[1].checks_feeds

    def _require_built(self) -> tuple[Schema, Runner]:
        if self._built is None:
            raise ValueError("the model has no parameters yet. Call fit or build first.")
        return self._built

    def _draft(self, x: Array) -> tuple[Schema, Variables | None]:
        """The schema to check data against and, if the model is not built yet, fresh variables.

        Nothing changes until `_adopt`, so data that fails its checks leaves no mark.
        """
        if self._built:
            return self._built[0], None
        return initialize(self._recipe, x, self._dtype, self._seed)

    def _follow_first(self, ranks: Ranks, x: Array) -> None:
        if ranks.size > 1 and (first := ranks.first_model(self.snapshot())):
            self._restore(first.to(Place.of(x)))

    def _adopt(
        self,
        schema: Schema,
        fresh: Variables | None,
        inputs: Iterable[Array],
        ranks: Ranks = ONE_PROCESS,
    ) -> Runner:
        if fresh is not None:
            variables = standardized(self._recipe, schema, fresh, inputs, ranks)
            self._restore(self.snapshot()._replace(built=(schema, variables)))
        runner = self._require_built()[1]
        self._built = schema, runner
        return runner

    def _batch(self, x: Any, y: Any, sample_weight: Any) -> tuple[Runner, Examples]:
        if not self._built and standardizer(self._recipe):
            raise ValueError(
                "Standardize would be fitted to this one batch. Call model.build(x) with the whole "
                "training set first."
            )
        x = as_samples(x, "x", self._place)
        schema, fresh = self._draft(x)
        with schema.place.active():
            y = as_array(y, "y", schema.place, owner="x")
            checks = self._runner_checks
            examples = schema.examples(self._recipe, x, y, sample_weight, runner_checks=checks)
            return self._adopt(schema._replace(flat_targets=y.ndim == 1), fresh, []), examples

    def _infer(self, task: Task, x: Any) -> Array:
        schema, runner = self._require_built()
        key = replay_key(task, x)
        if (replayed := runner.replay(key, lambda out: out["y"][: len(x)].copy(), x)) is not None:
            return replayed
        with schema.place.active():
            feed = schema.inputs(self.net, x, runner_checks=runner.checks_feeds)
            if rows := feed.array.shape[0]:
                return runner.map_rows(task, {"x": feed}, rows, key=key)["y"]
            blank = schema.place.put(np.zeros((1, *schema.input_shape)), schema.dtype)
            return self._infer(task, blank)[:0, ...]
