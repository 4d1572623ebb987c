"""What a model does with one batch, as pure functions. Both engines run these very formulas."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from arraynet.arrays import Array, Arrays, Place, Scalar
from arraynet.layers import Context, Layer, Standardize
from arraynet.layers.base import describe
from arraynet.losses import Loss
from arraynet.objectives import BatchObjective
from arraynet.optimizers import Optimizer, check_gradients_match, is_weight
from arraynet.peers import ALONE, Peers
from arraynet.settings import settle_real
from arraynet.training.variables import Variables


@dataclass(frozen=True)
class Recipe:
    """The settings of a model that its formulas depend on."""

    net: Layer
    loss: Loss
    optimizer: Optimizer
    l2: float = 0.0
    clip_norm: float | None = None

    def __post_init__(self) -> None:
        for name, kind in (("net", Layer), ("loss", Loss), ("optimizer", Optimizer)):
            if not isinstance(part := getattr(self, name), kind):
                raise TypeError(f"{name} must be an instance of {kind.__name__}, not {part!r}")
        settle_real(self, "l2", owner="Model")
        if self.clip_norm is not None:
            settle_real(self, "clip_norm", positive=True, owner="Model")
        leaves = list(self.net.leaves())
        for path, layer in leaves[-1:]:
            if isinstance(layer, self.loss.built_in_activation or ()):
                raise ValueError(
                    f"{type(self.loss).__name__} takes logits, so remove the last layer, "
                    f"{describe(layer, path)}. predict_proba gives the probabilities."
                )
        for path, layer in leaves[1:]:
            if isinstance(layer, Standardize):
                raise ValueError(f"{describe(layer, path)} must be the net's first layer")


Outcome: TypeAlias = tuple[Variables, Arrays]
"""The variables after a step, and its named results."""


class Step(NamedTuple):
    """A recipe at work in one array library, which may be the compiler's symbolic one.

    A batch holds "x" and, as needed, "y", "lr", "sample_weight", "weight_scale" and
    "class_weight".
    """

    recipe: Recipe
    place: Place
    dtype: str
    peers: Peers = ALONE

    def train(self, variables: Variables, batch: Arrays) -> Outcome:
        variables, results, grads = self.differentiate(variables, batch)
        return self.update(variables, grads, batch["lr"]), results

    def train_if_finite(self, variables: Variables, batch: Arrays) -> Outcome:
        trained, results = self.train(variables, batch)
        # A finite loss can still give a step that overflows. Zero times such a value is NaN.
        probes = (self.place.xp.sum(param * 0) for param in trained.params.values())
        loss = sum(probes, results["loss"])
        return self._if_finite(loss, trained, variables), {"loss": loss}

    def gradients(self, variables: Variables, batch: Arrays) -> Outcome:
        moved, results, grads = self.differentiate(variables, batch)
        outputs = {f"grads/{name}": grad for name, grad in grads.items()}
        loss = results["loss"]
        return self._if_finite(loss, moved, variables), {"loss": loss, **outputs}

    def apply_gradients(self, variables: Variables, batch: Arrays) -> Outcome:
        grads = {name: batch[f"grads/{name}"] for name in variables.params}
        return self.update(variables, grads, batch["lr"]), {}

    def outputs(self, variables: Variables, batch: Arrays) -> Outcome:
        return variables, {"y": self._infer(variables, batch)}

    def predictions(self, variables: Variables, batch: Arrays) -> Outcome:
        output = self._infer(variables, batch)
        return variables, {"y": self.recipe.loss.predict(output, self.place.xp)}

    def probabilities(self, variables: Variables, batch: Arrays) -> Outcome:
        output = self._infer(variables, batch)
        return variables, {"y": self.recipe.loss.probabilities(output, self.place.xp)}

    def scores(self, variables: Variables, batch: Arrays) -> Outcome:
        """The loss and accuracy of each row, in inference mode."""
        output = self._infer(variables, batch)
        losses, _ = self.recipe.loss.forward(output, batch["y"], self.place.xp)
        return variables, self._row_scores(output, losses * self.row_weights(output, batch), batch)

    def differentiate(
        self, variables: Variables, batch: Arrays
    ) -> tuple[Variables, Arrays, Arrays]:
        """A training-mode pass: the variables after it, the batch's scores, and the gradients."""
        net, loss, xp = self.recipe.net, self.recipe.loss, self.place.xp
        params = variables.params
        ctx = Context.start(
            self.place, self.dtype, training=True, seed=variables.seed, step=variables.passes
        )
        ctx = ctx._replace(peers=self.peers, random=self.peers.own_stream(ctx.random))
        output, saved, state = net.forward(params, variables.state, batch["x"], ctx)
        rows = self.peers.rows(output.shape[0])
        losses, loss_saved = loss.forward(output, batch["y"], xp)
        weights, l2 = self.objective_weights(output, batch)
        d_output = loss.backward(loss_saved, weights / rows, xp)
        _, grads = net.backward(params, saved, d_output, ctx._replace(needs_input_gradient=False))
        check_gradients_match(params, grads)
        row_scores = self._row_scores(output, losses * weights, batch)
        own = {name: xp.sum(values) / rows for name, values in row_scores.items()}
        for name, param in params.items():
            own[f"grads/{name}"] = xp.astype(grads[name], param.dtype, copy=False)
        sums = self.peers.sum(own, xp)
        scores = {name: sums[name] for name in row_scores}
        grads = {name: sums[f"grads/{name}"] for name in params}
        if self.recipe.l2:
            grads |= {name: grads[name] + l2 * params[name] for name in params if is_weight(name)}
        if isinstance(loss, BatchObjective):
            squares = (xp.sum(xp.square(params[name])) for name in params if is_weight(name))
            scores["loss"] = sum(
                (square * l2 / 2 for square in squares), scores["loss"] * loss.report_scale
            )
        return variables._replace(state=state, passes=variables.passes + 1), scores, grads

    def update(self, variables: Variables, grads: Arrays, lr: float) -> Variables:
        xp, limit = self.place.xp, self.recipe.clip_norm
        if limit is not None and grads:
            # In float32 the squares overflow for just the gradients that most need clipping.
            wide = xp.float64 if self.place.has_dtype("float64") else xp.float32
            norm = xp.sqrt(sum(xp.sum(xp.square(xp.astype(g, wide))) for g in grads.values()))
            scale = xp.astype(limit / xp.maximum(norm, limit), getattr(xp, self.dtype))
            grads = {name: grad * scale for name, grad in grads.items()}
        params, slots = self.recipe.optimizer.update(variables.params, grads, variables.slots, lr)
        return variables._replace(params=params, slots=slots)

    def objective_weights(self, output: Array, batch: Arrays) -> tuple[Array, Scalar]:
        """The `w` and `l2` of the batch's objective, `mean(w loss) + l2 / 2 sum(W W)`."""
        xp, rows, l2 = self.place.xp, self.peers.rows(output.shape[0]), self.recipe.l2
        if not isinstance(self.recipe.loss, BatchObjective):
            return self.row_weights(output, batch), l2
        unscaled = {name: array for name, array in batch.items() if name != "weight_scale"}
        weights = self.row_weights(output, unscaled)
        if "sample_weight" not in batch and "class_weight" not in batch:
            return weights, l2 / rows
        total = self.peers.sum({"weight": xp.sum(weights)}, xp)["weight"]
        # A batch without weight has no say.
        share = xp.where(total > 0, 1 / total, xp.zeros_like(total))
        return weights * (share * rows), share * l2

    def row_weights(self, output: Array, batch: Arrays) -> Array:
        xp, device = self.place
        weights = batch.get("sample_weight")
        if weights is None:
            weights = xp.ones(output.shape[0], dtype=output.dtype, device=device)
        if "weight_scale" in batch:
            weights = weights * batch["weight_scale"]
        if "class_weight" in batch:
            shares = self.recipe.loss.classes(batch["y"], output.shape[1:], output.dtype, xp)
            weights = weights * xp.sum(shares * batch["class_weight"], axis=-1)
        return weights

    def _infer(self, variables: Variables, batch: Arrays) -> Array:
        ctx = Context.start(self.place, self.dtype, seed=variables.seed, step=variables.passes)
        return self.recipe.net.forward(variables.params, variables.state, batch["x"], ctx)[0]

    def _row_scores(self, output: Array, losses: Array, batch: Arrays) -> Arrays:
        loss, scores = self.recipe.loss, {"loss": losses}
        if loss.has_accuracy:
            scores["accuracy"] = loss.accuracy(output, batch["y"], self.place.xp)
        return scores

    def _if_finite(self, loss: Array, new: Variables, old: Variables) -> Variables:
        """The new arrays if the loss is finite, and otherwise the old ones."""
        xp, before = self.place.xp, old.arrays()
        finite = xp.isfinite(loss)
        changed = {key: array for key, array in new.arrays().items() if array is not before[key]}
        chosen = {key: xp.where(finite, array, before[key]) for key, array in changed.items()}
        return Variables.from_flat(new.flat() | chosen)


Task: TypeAlias = Callable[[Step, Variables, Arrays], Outcome]
"""A method of `Step` that an engine can run."""

ROW_WISE_TASKS = (Step.outputs, Step.predictions, Step.probabilities, Step.scores)
"""The tasks whose results do not depend on how the rows are cut into batches."""
