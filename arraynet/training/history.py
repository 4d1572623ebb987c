"""The record of one call to `fit`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class History(dict[str, list[float]]):
    """One float per epoch under "loss" and "lr" and, where they apply, under "accuracy",
    "val_loss" and "val_accuracy".
    """

    rank = 0
    """This process's rank under `fit(comm=...)`, for a callback that should act on only one."""

    def record(self, scores: dict[str, float]) -> None:
        for name, value in scores.items():
            self[name].append(value)

    def plot(self) -> "Figure":
        """Draw each score by epoch, and the learning rate if it changed. This needs matplotlib."""
        from arraynet.inspection.plots import plot_history  # inspection builds on training

        return plot_history(self)
