from collections import Counter

import numpy as np
import optuna
import pytest

import arraynet as an
from arraynet.tuning import Choice, Linear, Log, NearOne, PowersOfTwo, ready_space


def draws(span):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    return [span.value(span.draw(study.ask(), "value")) for _ in range(300)]


@pytest.mark.parametrize(
    ("span", "middle"),
    [(Linear(-1, 3), 1), (Log(1e-4, 1), 1e-2), (NearOne(0.9, 0.999), 0.99)],
)
def test_half_the_draws_fall_on_each_side_of_the_middle(span, middle):
    values = np.array(draws(span))
    assert span.low <= values.min() < values.max() <= span.high
    assert np.mean(values < middle) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(
    ("span", "options"),
    [
        (Linear(-1, 1, whole=True), {-1, 0, 1}),
        (PowersOfTwo(32, 256), {32, 64, 128, 256}),
        (Choice(an.ReLU(), None, (8, 4)), {an.ReLU(), None, (8, 4)}),
        (Choice(["ab", "cd"]), {"ab", "cd"}),
    ],
)
def test_each_option_is_drawn_about_equally_often(span, options):
    counts = Counter(draws(span))
    assert set(counts) == options
    assert min(counts.values()) > 0.7 * 300 / len(options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Linear(2, 1), "lower end first"),
        (lambda: Linear(0, np.inf), "high must be"),
        (lambda: Linear(0.5, 2, whole=True), "whole number"),
        (lambda: Log(0, 1), "above 0"),
        (lambda: NearOne(0.9, 1), "below 1"),
        (lambda: PowersOfTwo(32, 100), "power of two"),
        (lambda: Choice([]), "at least one"),
        (lambda: Choice({"a", "b"}), "no fixed order"),
        (lambda: ready_space(5), "level must be"),
    ],
)
def test_bad_ranges(make, message):
    with pytest.raises(ValueError, match=message):
        make()
