"""Code that runs between the epochs of `fit`."""

from typing import TYPE_CHECKING

from arraynet.training.history import History

if TYPE_CHECKING:
    from arraynet.training.model import Model


class Callback:
    """Override any of these methods."""

    def on_start(self, model: "Model", history: History) -> None:
        """Called before the first step. `history` has its keys, and no values yet."""

    def on_epoch(self, model: "Model", history: History) -> bool | None:
        """Called after each epoch. Return True to stop."""
        return None

    def on_end(self, model: "Model", history: History) -> None:
        """Called once however the run ends, by an error or Ctrl-C too."""
