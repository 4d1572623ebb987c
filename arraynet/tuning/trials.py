"""The table of a search's trials."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from arraynet.training.monitoring import Mode
from arraynet.tuning.ranges import Range, label

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Trial(NamedTuple):
    number: int
    """From 0. Under random sampling, this and the search's seed fix the values."""
    values: dict[str, Any]
    status: Literal["complete", "pruned", "diverged"]
    score: float
    """That of the best epoch, or NaN if the trial diverged."""
    best_epoch: int
    """Counted from 1, or 0 if no epoch ended."""
    scores: list[float]
    """One for each epoch that ran."""
    seconds: float
    seed: int
    """The model's."""
    worker: str
    """The host and process that ran the trial."""


class Trials(list[Trial]):
    """Trials from best to worst, which print as a table."""

    def __init__(
        self, trials: Iterable[Trial], space: Mapping[str, Any], metric: str, mode: Mode
    ) -> None:
        super().__init__(trials)
        self.ranges = {name: entry for name, entry in space.items() if isinstance(entry, Range)}
        self.metric, self.mode = metric, mode

    def rows(self) -> list[dict[str, Any]]:
        """The table as flat records, such as `pandas.DataFrame` takes."""
        return [
            {"trial": trial.number, self.metric: trial.score, "status": trial.status}
            | {"epochs": len(trial.scores), "seconds": trial.seconds}
            | {name: trial.values[name] for name in self.ranges}
            for trial in self
        ]

    def plot(self) -> "Figure":
        """Draw the learning curves, and the score against each setting. This needs matplotlib."""
        from arraynet.tuning.plots import plot_trials

        return plot_trials(self)

    def __repr__(self) -> str:
        rows = self.rows()
        lines = [list(row) for row in rows[:1]] + [list(map(cell, row.values())) for row in rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, str) else label(value)
