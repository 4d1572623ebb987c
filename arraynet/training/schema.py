"""What a built model takes and gives, and the checks that data must pass to reach it."""

from typing import Any, NamedTuple

from arraynet.arrays import Array, Place, Shape, cast, dtype_name, row_chunks
from arraynet.compiler.interface import Feed
from arraynet.layers import Layer
from arraynet.losses import Loss
from arraynet.training.conversion import as_array, check_finite, first_invalid
from arraynet.training.sparse import SparseRows, is_sparse
from arraynet.training.step import Recipe


class Examples(NamedTuple):
    """Checked data, ready for an engine."""

    feeds: dict[str, Feed]
    rows: int


class Schema(NamedTuple):
    place: Place
    dtype: str
    input_shape: Shape
    output_shape: Shape
    """Like `input_shape`, this is of one sample."""
    flat_targets: bool = False
    """Whether training targets came as a vector, so that a single output is predicted as one."""

    def inputs(self, net: Layer, x: Any, name: str = "x", *, runner_checks: bool = False) -> Feed:
        """With `runner_checks`, finding values that are not finite may be left to the run."""
        x = as_samples(x, name, self.place)
        if (shape := tuple(x.shape[1:])) != self.input_shape:
            raise ValueError(
                f"each row of {name} has shape {shape}, but the model was built for rows of shape "
                f"{self.input_shape}"
            )
        dtype = net.input_dtype(dtype_name(x), self.dtype)
        if dtype != self.dtype and not self.place.has_dtype(dtype):
            dtype = self.dtype
        if not (runner_checks and dtype == self.dtype) or isinstance(x, SparseRows):
            check_finite(x, name, self.dtype)
        if "int" in dtype:
            self._check_indices(net, x, name)
        return Feed(x, dtype)

    def _check_indices(self, net: Layer, x: Array, name: str) -> None:
        xp, wide = self.place.xp, "float64" if self.place.has_dtype("float64") else "float32"
        for rows in row_chunks(x):
            verdict = net.valid_inputs(cast(x[rows, ...], wide, xp), xp)
            if verdict and (found := first_invalid(x, verdict[0], rows)):
                raise ValueError(f"{name} has {found}, but {verdict[1]}.")

    def examples(
        self,
        recipe: Recipe,
        x: Any,
        y: Any,
        sample_weight: Any = None,
        prefix: str = "",
        *,
        runner_checks: bool = False,
    ) -> Examples:
        """`prefix` tells errors which data set this is."""
        feeds = {"x": self.inputs(recipe.net, x, f"{prefix}x", runner_checks=runner_checks)}
        rows = feeds["x"].array.shape[0]
        require_rows(rows, f"{prefix}x")
        feeds["y"] = self.targets(recipe.loss, self._paired(y, f"{prefix}y", rows), f"{prefix}y")
        if sample_weight is not None:
            feeds["sample_weight"] = self._weights(
                self._paired(sample_weight, "sample_weight", rows)
            )
        return Examples(feeds, rows)

    def _paired(self, data: Any, name: str, rows: int) -> Array:
        array = as_array(data, name, self.place, owner="x")
        if array.ndim == 0 or array.shape[0] != rows:
            raise ValueError(f"{name} has shape {tuple(array.shape)}, but x has {rows} rows")
        return array

    def targets(self, loss: Loss, y: Array, name: str) -> Feed:
        xp, source = self.place.xp, dtype_name(y)
        shape = loss.target_shape(tuple(y.shape[1:]), self.output_shape)
        y = xp.reshape(y, (y.shape[0], *shape))
        for rows in row_chunks(y):
            chunk = cast(y[rows, ...], source if source == "float64" else self.dtype, xp)
            verdict = loss.valid_targets(chunk, self.output_shape, xp)
            if verdict is None:
                check_finite(y, name, self.dtype)
                break
            if found := first_invalid(y, verdict[0], rows):
                raise ValueError(f"{name} has {found}, but {verdict[1]}.")
        are_indices = shape != self.output_shape and "float" not in source
        return Feed(y, "int32" if are_indices else self.dtype)

    def _weights(self, weights: Array) -> Feed:
        xp = self.place.xp
        if tuple(weights.shape[1:]) not in ((), (1,)):
            shape = tuple(weights.shape)
            raise ValueError(f"sample_weight must have one number per row, not shape {shape}")
        weights = xp.reshape(weights, (-1,))
        check_finite(weights, "sample_weight", self.dtype)
        for rows in row_chunks(weights):
            if found := first_invalid(weights, cast(weights[rows], self.dtype, xp) >= 0, rows):
                raise ValueError(f"sample_weight has {found}, but weights cannot be negative.")
        return Feed(weights, self.dtype)


def as_samples(data: Any, name: str, place: Place | None = None) -> Array:
    """`data` as an array whose rows are samples."""
    x = as_array(SparseRows(data) if is_sparse(data) else data, name, place)
    if x.ndim < 2 or 0 in x.shape[1:]:
        raise ValueError(
            f"{name} has shape {tuple(x.shape)}, but needs a row for each sample and at least one "
            f"column. Use {name}[None] for one sample, or {name}[:, None] for one feature."
        )
    return x


def require_rows(rows: int, name: str) -> None:
    if rows == 0:
        raise ValueError(f"{name} has no rows")
