"""Memory beyond the data does not grow with the rows, but for the shuffle order and the outputs.

python -m tests.training.test_memory    measures a mapped file of 600,000 x 784 bytes
"""

import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import arraynet as an
from tests.support import make_model

NET = an.Sequential(an.Standardize(), an.Dense(16), an.BatchNorm(), an.ReLU(), an.Dense(3))

# Each with the bytes that it may take for a row.
USES = {
    "first fit": (lambda model, x, y: fresh(model).fit(x, y, epochs=1, shuffle=False), 0),
    "shuffled fit": (lambda model, x, y: model.fit(x, y, epochs=1, validation=(x, y)), 20),
    "predict": (lambda model, x, y: model.predict(x), 16),
    "evaluate": (lambda model, x, y: model.evaluate(x, y), 0),
}


def fresh(model):
    return an.Model.from_snapshot(model.snapshot()._replace(built=None))


def mapped(folder, rows, width):
    x = np.lib.format.open_memmap(Path(folder, "x.npy"), "w+", np.uint8, (rows, width))
    rng = np.random.default_rng(0)
    for part in np.array_split(x, 20):
        part[...] = rng.integers(256, size=part.shape, dtype=np.uint8)
    return np.load(x.filename, mmap_mode="r"), rng.integers(3, size=rows, dtype=np.uint8)


def peak(use, *arguments):
    """NumPy reports its arrays to tracemalloc, and compiled code works in such arrays."""
    tracemalloc.start()
    try:
        use(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def peaks(use, compile, x, y, counts):
    model = make_model(None, NET, compile=compile).build(x[:100])
    for rows in counts:
        use(model, x[:rows], y[:rows])  # compiles
        yield peak(use, model, x[:rows], y[:rows])


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize(("use", "bytes_per_row"), USES.values(), ids=USES)
def test_only_the_order_and_the_outputs_grow(use, bytes_per_row, compile, tmp_path, monkeypatch):
    # With small chunks, a few thousand rows show what millions would.
    monkeypatch.setattr("arraynet.arrays._CHUNK_ELEMENTS", 8192)
    monkeypatch.setattr("arraynet.training.fitting._ROWS_PER_SCORING", 4096)
    monkeypatch.setattr("arraynet.training.fitting._MOST_STEPS_PER_RUN", 16)
    counts = 8192, 32768
    few, many = peaks(use, compile, *mapped(tmp_path, counts[1], 20), counts)
    assert (many - few) / (counts[1] - counts[0]) < bytes_per_row + 2


@pytest.mark.parametrize("compile", [False, True])
def test_a_convolution_never_holds_all_its_patches(compile):
    def step_peak(kernel):
        convolutions = an.Conv2D(16, 1), an.Conv2D(16, kernel, padding="same")
        net = an.Sequential(*convolutions, an.GlobalAvgPool2D())
        return peak(make_model(None, net, compile=compile).build(x).train_step, x, y)

    x, y = np.zeros((128, 20, 20, 16), np.float32), np.zeros(128, int)
    more_patches = (7 * 7 - 3 * 3) * x.nbytes
    assert step_peak(7) - step_peak(3) < more_patches / 4


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        data = mapped(folder, 600_000, 784)
        for name, (use, _) in USES.items():
            for compile in (True, False):
                few, many = (size / 1e6 for size in peaks(use, compile, *data, (150_000, 600_000)))
                print(f"{name}, {compile=}: {few:.1f} MB for a quarter, {many:.1f} MB for all")
