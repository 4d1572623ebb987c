"""The figure of a search."""

import math
from typing import TYPE_CHECKING

import numpy as np

from arraynet.inspection.plots import new_figure, tidy
from arraynet.tuning.ranges import Choice, Linear, Log, NearOne, PowersOfTwo, Range, label
from arraynet.tuning.trials import Trial, Trials, cell

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLUMNS = 4
_LOG_RANGE = 10
_STYLES = {
    "pruned": ("0.65", "o", 18),
    "complete": ("C0", "o", 26),
    "best": ("C1", "*", 150),
    "diverged": ("C3", "x", 30),
}


def plot_trials(trials: Trials) -> "Figure":
    panels = 1 + len(trials.ranges)
    rows = math.ceil(panels / _COLUMNS)
    columns = math.ceil(panels / rows)
    figure = new_figure(0.8 + 2.9 * columns, 0.5 + 2.7 * rows)
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False)
    for unused in grid.flat[panels:]:
        unused.remove()
    for axes in grid[:, 0]:
        axes.set_ylabel(trials.metric)
    _curves(grid[0, 0], trials)
    for axes, (name, span) in zip(grid.flat[1:], trials.ranges.items(), strict=False):
        _scatter(axes, trials, name, span)
    if trials.ranges:
        handles = grid.flat[1].get_legend_handles_labels()
        figure.legend(*handles, loc="outside lower center", ncols=len(_STYLES), frameon=False)
    return figure


def _kind(trial: Trial, trials: Trials) -> str:
    return "best" if trial is trials[0] else trial.status


def _curves(axes: "Axes", trials: Trials) -> None:
    # A diverged curve would flatten all the others.
    sound = [trial for trial in trials if trial.status != "diverged"]
    for trial in reversed(sound):
        epochs, colour = range(1, len(trial.scores) + 1), _STYLES[_kind(trial, trials)][0]
        axes.plot(epochs, trial.scores, color=colour, marker=".", markevery=[-1], linewidth=1)
    scores = [score for trial in sound for score in trial.scores]
    if trials.metric.endswith("loss") and 0 < _LOG_RANGE * min(scores) < max(scores):
        axes.set_yscale("log")
    axes.set_xlabel("epoch")
    axes.locator_params(axis="x", integer=True, min_n_ticks=1, nbins=6)
    tidy(axes, "")


def _scatter(axes: "Axes", trials: Trials, name: str, span: Range) -> None:
    tidy(axes, "")
    for kind, (colour, marker, size) in _STYLES.items():
        if chosen := [trial for trial in trials if _kind(trial, trials) == kind]:
            # A diverged trial has no score, so it is marked along the worse edge.
            on_edge, edge = kind == "diverged", 0.98 if trials.mode == "min" else 0.02
            axes.scatter(
                [_position(span, trial.values[name]) for trial in chosen],
                [edge if on_edge else trial.score for trial in chosen],
                transform=axes.get_xaxis_transform() if on_edge else axes.transData,
                color=colour,
                marker=marker,
                s=size,
                label=kind,
            )
    axes.set_xlabel(f"1 - {name}" if isinstance(span, NearOne) else name)
    _scale(axes, span)


def _position(span: Range, value: float) -> float:
    if isinstance(span, Choice):
        return [label(option) for option in span.options].index(label(value))
    return 1 - value if isinstance(span, NearOne) else value


def _scale(axes: "Axes", span: Range) -> None:
    """Show the whole range, on the scale in which it is drawn."""
    if isinstance(span, Choice):
        names = [cell(option) for option in span.options]
        axes.set_xticks(range(len(names)), names, rotation=30 * (len("".join(names)) > 28))
        axes.set_xlim(-0.5, len(names) - 0.5)
    elif isinstance(span, Linear | Log | NearOne | PowersOfTwo):
        axes.update_datalim([(_position(span, e), 0) for e in (span.low, span.high)], updatey=False)
        if not isinstance(span, Linear):
            axes.set_xscale("log")
            axes.tick_params(axis="x", which="minor", labelsize="x-small")
        elif span.whole:
            axes.locator_params(axis="x", integer=True)
        if isinstance(span, PowersOfTwo):
            powers = 2 ** np.arange(int(math.log2(span.low)), int(math.log2(span.high)) + 1)
            axes.set_xticks(powers, map(str, powers))
            axes.set_xticks([], minor=True)
        axes.autoscale_view(scaley=False)
