"""The record of one call to `fit`."""


class History(dict[str, list[float]]):
    """One float per epoch under "loss" and "lr" and, where they apply, under "accuracy",
    "val_loss" and "val_accuracy".
    """

    def record(self, scores: dict[str, float]) -> None:
        for name, value in scores.items():
            self[name].append(value)
