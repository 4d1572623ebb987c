"""What is wrong with a model, if anything, and what to do about it."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from arraynet.arrays import HOST
from arraynet.inspection.plots import plot_diagnosis
from arraynet.inspection.sampling import built_copy, draw
from arraynet.inspection.scoring import Quality, measure_quality
from arraynet.inspection.signals import LayerReport, measure_layers
from arraynet.inspection.verdicts import Fault, Finding, judge_fit, judge_gradients, judge_units
from arraynet.settings import real_number
from arraynet.training.model import Model
from arraynet.training.step import Step

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PAGE_WIDTH = 88


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """Print it, or plot it."""

    findings: tuple[Finding, ...]
    layers: tuple[LayerReport, ...]
    quality: Quality
    trained: bool
    """If not, underfitting and overfitting have not been judged."""

    @property
    def faults(self) -> tuple[Fault, ...]:
        """The names of the findings, such as "overfitting"."""
        return tuple(finding.fault for finding in self.findings)

    @property
    def ok(self) -> bool:
        return not self.findings

    def plot(self) -> "Figure":
        """Draw the layers' measurements and the scores. This needs matplotlib."""
        return plot_diagnosis(self)

    def __repr__(self) -> str:
        notes = [
            f"{finding.fault.capitalize()}. {finding.evidence}\nRemedy: {finding.remedy}"
            for finding in self.findings
        ] or ["No fault found."]
        if not self.trained:
            notes.append("The model is untrained, so its fit was not judged.")
        elif self.quality.validation is None:
            notes.append("To check for overfitting, pass validation=(x, y).")
        return "\n\n".join([self._layer_table(), self._score_table(), *map(_wrapped, notes)])

    def _layer_table(self) -> str:
        rows: list[tuple[str, ...]] = [
            ("layer", "activation", "gradient", "parameter gradient", "dead", "saturated")
        ]
        indent = max((len(report.path) for report in self.layers), default=0)
        for report in self.layers:
            name = f"{report.path:{indent}} {type(report.layer).__name__}".lstrip()
            scales = (report.activation, report.gradient, report.parameter_gradient)
            cells = [_cell(scale, ".1e") for scale in scales]
            rows.append((name, *cells, _cell(report.dead, ".0%"), _cell(report.saturated, ".0%")))
        return _table(rows)

    def _score_table(self) -> str:
        rows: list[tuple[str, ...]] = [("", "rows", "loss", "error")]
        for name, scores in self.quality.by_name().items():
            error = _cell(scores.error.value if scores.error else None, ".1%")
            rows.append((name, f"{scores.rows:,}", f"{scores.loss.value:.3g}", error))
        return _table(rows)


def diagnose(
    model: Model,
    x: Any,
    y: Any,
    *,
    validation: tuple[Any, Any] | None = None,
    acceptable_loss: float | None = None,
) -> Diagnosis:
    """Look for vanishing or exploding gradients, dead or saturated units, and a poor fit.

    It reads a random sample of at most 4,096 rows of each set, and leaves the model as it is. A
    model that is not built yet is examined as it would start.

    Args:
        x, y: The training set.
        validation: A pair `(x, y)` that the model has not been trained on, to judge overfitting.
        acceptable_loss: A training loss above this is underfitting. By default, the model is
            compared with a constant answer, and its errors are searched for a pattern.
    """
    if validation is not None and not (
        isinstance(validation, tuple | list) and len(validation) == 2
    ):
        raise ValueError("validation must be a pair (x, y)")
    if acceptable_loss is not None:
        acceptable_loss = real_number("acceptable_loss", acceptable_loss)
    recipe, (schema, variables) = model.snapshot().recipe, built_copy(model, x)
    # The sums are made in NumPy wherever the model is, and an overflow is a finding.
    with schema.place.active(), HOST.active():
        sample = draw(recipe, schema, x, y)
        unseen = draw(recipe, schema, *validation, prefix="validation ") if validation else None
        layers, output_gradient = measure_layers(recipe, schema, variables, sample)
        step = Step(recipe, schema.place, schema.dtype)
        quality = measure_quality(step, variables, sample, unseen)
    trained = bool(variables.passes or variables.slots.step)
    of_fit = list(judge_fit(quality, acceptable_loss)) if trained else []
    learns = trained and all(finding.fault != "underfitting" for finding in of_fit)
    findings = (
        *judge_gradients(layers, output_gradient, quality.target_scale),
        *judge_units(layers, learns),
        *of_fit,
    )
    return Diagnosis(findings, layers, quality, trained)


def _cell(value: float | None, style: str) -> str:
    return "" if value is None else format(value, style)


def _table(rows: Sequence[tuple[str, ...]]) -> str:
    """Names on the left, then numbers. A column with only its heading is left out."""
    names, *numbers = zip(*rows, strict=True)
    columns = [[name.ljust(max(map(len, names))) for name in names]]
    columns += [
        [c.rjust(max(map(len, cells))) for c in cells] for cells in numbers if any(cells[1:])
    ]
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def _wrapped(text: str) -> str:
    return "\n".join(textwrap.fill(line, _PAGE_WIDTH) for line in text.splitlines())
