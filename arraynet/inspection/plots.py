"""Figures of a history and of a diagnosis. matplotlib is imported only when one is drawn."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from arraynet.inspection.diagnosis import Diagnosis
    from arraynet.inspection.scoring import Quality
    from arraynet.inspection.signals import LayerReport

_MOST_LAYER_LABELS = 24
_MOST_MARKED_EPOCHS = 30
_LOG_RANGE = 30
"""A curve that spans a larger ratio than this gets a log scale."""


def new_figure(width: float, height: float) -> "Figure":
    try:
        from matplotlib import pyplot
    except ModuleNotFoundError as error:
        error.add_note('Plots need matplotlib: pip install "arraynet[plot]"')
        raise
    return pyplot.figure(figsize=(width, height), layout="constrained")


def tidy(axes: "Axes", title: str) -> None:
    axes.set_title(title, loc="left", fontsize="medium")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    axes.set_axisbelow(True)
    if len(axes.get_legend_handles_labels()[0]) > 1:
        axes.legend(frameon=False)


def plot_history(history: Mapping[str, Sequence[float]]) -> "Figure":
    if not history.get("loss"):
        raise ValueError("the history has no epochs to plot")
    names = [name for name in history if not name.startswith("val_") and name != "lr"]
    names += ["lr"] * (len(set(history.get("lr", ()))) > 1)
    figure = new_figure(1 + 3.4 * len(names), 3.2)
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        curves = {"training": history[name], "validation": history.get(f"val_{name}", ())}
        for label, values in curves.items():
            if values:
                marker = "." if len(values) <= _MOST_MARKED_EPOCHS else ""
                axes.plot(range(1, len(values) + 1), values, marker=marker, label=label)
        shown = [value for values in curves.values() for value in values]
        if name.endswith("loss") and shown and 0 < _LOG_RANGE * min(shown) < max(shown):
            axes.set_yscale("log")
        axes.set_xlabel("epoch")
        axes.locator_params(axis="x", integer=True, min_n_ticks=1, nbins=6, steps=[1, 2, 5, 10])
        tidy(axes, "Learning rate" if name == "lr" else name.capitalize())
    return figure


def plot_diagnosis(diagnosis: "Diagnosis") -> "Figure":
    layers, figure = diagnosis.layers, new_figure(10, 6.4)
    (forward, backward), (units, fit) = figure.subplots(2, 2)
    _scales(forward, {"output": [report.activation for report in layers]})
    tidy(forward, "Activation scale")
    gradients = {
        "at the layer's output": [report.gradient for report in layers],
        "of its parameters": [report.parameter_gradient for report in layers],
    }
    _scales(backward, gradients)
    tidy(backward, "Gradient scale")
    _units(units, layers)
    _scores(fit, diagnosis.quality)
    for axes in (forward, backward, units):
        _label_layers(axes, layers)
    verdict = ", ".join(diagnosis.faults).capitalize() or "No fault found"
    figure.suptitle(verdict, fontweight="bold")
    return figure


def _scales(axes: "Axes", curves: Mapping[str, Sequence[float | None]]) -> None:
    """Curves on a log scale. Zero and overflow, which it cannot show, are marked at its edges."""
    shown: list[float] = []
    zeros: list[int] = []
    overflows: list[int] = []
    for label, curve in curves.items():
        positions = np.flatnonzero([value is not None for value in curve])
        values = np.array(curve, dtype=float)[positions]
        usable = np.isfinite(values) & (values > 0)
        axes.plot(positions, np.where(usable, values, np.nan), marker="o", ms=4, label=label)
        shown += list(values[usable])
        zeros += list(positions[values == 0])
        overflows += list(positions[~np.isfinite(values)])
    edges = axes.get_xaxis_transform()
    for label, at, height, style in (("zero", zeros, 0, "kv"), ("overflow", overflows, 1, "r^")):
        if at:
            axes.plot(at, [height] * len(at), style, transform=edges, clip_on=False, label=label)
    # With a margin, so that a healthy net's small changes look small.
    axes.set_ylim(min(shown, default=1) / 5, max(shown, default=1) * 5)
    axes.set_yscale("log")
    axes.minorticks_off()


def _units(axes: "Axes", layers: Sequence["LayerReport"]) -> None:
    for name, colour in (("dead", "C3"), ("saturated", "C4")):
        shares = {i: getattr(report, name) for i, report in enumerate(layers)}
        if percents := {i: 100 * share for i, share in shares.items() if share is not None}:
            bars = axes.bar(list(percents), list(percents.values()), color=colour, label=name)
            if len(layers) <= _MOST_LAYER_LABELS:
                axes.bar_label(bars, fmt="%.0f", size=8)
    axes.set_ylim(0, 108)
    kinds = " or ".join(axes.get_legend_handles_labels()[1]) or "dead or saturated"
    tidy(axes, f"{kinds.capitalize()} units, %")


def _scores(axes: "Axes", quality: "Quality") -> None:
    colours = {"training": "C0", "validation": "C1", "constant": "0.7"}
    for name, scores in quality.by_name().items():
        value = 100 * scores.error.value if scores.error else scores.loss.value
        bars = axes.bar(name, value if np.isfinite(value) else 0, 0.6, color=colours[name])
        axes.bar_label(bars, [f"{value:.3g}"])
    axes.margins(y=0.1)
    tidy(axes, "Error, %" if quality.training.error else "Loss")


def _label_layers(axes: "Axes", layers: Sequence["LayerReport"]) -> None:
    positions = range(0, len(layers), 1 + len(layers) // (_MOST_LAYER_LABELS + 1))
    labels = [f"{layers[i].path} {type(layers[i].layer).__name__}" for i in positions]
    axes.set_xticks(positions, labels, rotation=60, ha="right", rotation_mode="anchor", size=8)
    axes.set_xlim(-0.7, len(layers) - 0.3)
