import io
import subprocess
import sys

import numpy as np
import pytest

import arraynet as an
from tests.support import classification, make_model


@pytest.fixture(autouse=True)
def _without_a_screen():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def curves(figure):
    """The values of each panel's lines, by the panel's title."""
    return {
        axes.get_title("left"): [list(line.get_ydata()) for line in axes.lines]
        for axes in figure.axes
    }


def test_a_history_shows_each_score_and_a_changing_rate():
    data = classification()
    model = make_model(optimizer=an.Adam(an.ExponentialDecay(0.01, 0.5)))
    history = model.fit(*data, epochs=3, validation=data)
    figure = history.plot()
    assert curves(figure) == {
        "Loss": [history["loss"], history["val_loss"]],
        "Accuracy": [history["accuracy"], history["val_accuracy"]],
        "Learning rate": [history["lr"]],
    }
    assert list(figure.axes[0].lines[0].get_xdata()) == [1, 2, 3]


@pytest.mark.parametrize(
    ("losses", "scale"), [([1.0], "linear"), ([1.0, 1e-3], "log"), ([1.0, 0.0], "linear")]
)
def test_a_loss_that_falls_far_gets_a_log_scale(losses, scale):
    (axes,) = an.History(loss=losses, lr=[0.1] * len(losses)).plot().axes
    assert axes.get_yscale() == scale


def test_an_empty_history_is_refused():
    with pytest.raises(ValueError, match="no epochs"):
        make_model().fit(*classification(), epochs=0).plot()


def test_a_diagnosis_shows_its_measurements():
    diagnosis = an.diagnose(make_model(), *classification())
    figure = diagnosis.plot()
    shown = curves(figure)
    assert shown["Activation scale"] == [[report.activation for report in diagnosis.layers]]
    assert shown["Gradient scale"][0] == [report.gradient for report in diagnosis.layers]
    assert figure.get_suptitle() == "No fault found"


@pytest.mark.parametrize(("deviation", "verdict"), [(0, "Vanishing"), (1e30, "Exploding")])
def test_zeros_and_overflows_are_drawn_without_a_warning(deviation, verdict):
    net = an.Sequential(*[an.Dense(3, init=an.Normal(deviation)), an.ReLU()] * 3)
    figure = an.diagnose(make_model(net=net), *classification(dtype=np.float32)).plot()
    figure.savefig(io.BytesIO(), dpi=30)
    assert figure.get_suptitle().startswith(verdict)


def test_matplotlib_is_needed_only_to_plot():
    code = (
        "import sys; sys.modules['matplotlib'] = None\n"
        "import arraynet; arraynet.History(loss=[1.0]).plot()"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "arraynet[plot]" in result.stderr
