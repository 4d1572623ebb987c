"""Streams of batches."""

import numpy as np
import pytest

from tests.support import assert_close, classification, make_model


def cut(x, y, size=10):
    return [(x[i : i + size, :], y[i : i + size]) for i in range(0, x.shape[0], size)]


def test_a_stream_trains_as_its_arrays_would(backend):
    x, y = classification(place=backend.place)
    streamed, whole = make_model(backend), make_model(backend)
    history = streamed.fit(cut(x, y), epochs=3, validation=(x, y))
    expected = whole.fit(x, y, epochs=3, batch_size=10, shuffle=False, validation=(x, y))
    assert_close(history, expected)
    assert_close(streamed.params, whole.params, 1e-8)


@pytest.mark.parametrize("compile", [False, True])
def test_a_source_may_refill_one_buffer_and_is_read_once_for_each_epoch(compile):
    batches, passes = cut(*classification()), []

    class Source:
        def __iter__(self):
            passes.append(None)
            x, y = np.empty((10, 5)), np.empty(10, int)
            for x[:], y[:] in batches:
                yield x, y

    refilled, listed = make_model(compile=compile), make_model(compile=compile)
    assert refilled.fit(Source(), epochs=3) == listed.fit(batches, epochs=3)
    assert len(passes) == 3


def test_a_bad_batch_is_named_and_never_trained_on(backend):
    x, y = classification()
    x[33, 2] = np.inf
    model = make_model(backend)
    with pytest.raises(ValueError, match="batch 3's x has inf at row 3, column 2"):
        model.fit(cut(backend.place.put(x), backend.place.put(y)), epochs=1)
    assert np.isfinite(model.to(x).predict_proba(x[:30])).all()


class RunsOut:
    def __init__(self, batches):
        self._batches = iter(batches)

    def __iter__(self):
        return self._batches


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (lambda x, y: iter(cut(x, y)), "runs out after one pass"),
        (lambda x, y: RunsOut(cut(x, y)), "must be re-iterable"),
        (lambda x, y: [], "gave none"),
        (lambda x, y: x, "fit needs y"),
        (lambda x, y: [(x, y, y)], "batch 0 is not one"),
        (lambda x, y: [(x, y), (x[:, :4], y)], r"batch 1's x has shape \(4,\)"),
        (lambda x, y: [(x, y), (x, y + 3)], "batch 1's y"),
    ],
)
def test_bad_sources_are_refused(source, words):
    with pytest.raises(ValueError, match=words):
        make_model().fit(source(*classification()), epochs=2)


def test_a_stream_takes_no_sample_weight():
    with pytest.raises(ValueError, match="not a stream"):
        make_model().fit(cut(*classification()), epochs=1, sample_weight=np.ones(40))
