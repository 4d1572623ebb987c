"""Kills a checkpointing run at random moments, and resumes it from its file each time.

python tests/formats/kills.py 200
"""

import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import arraynet as an


def main(kills, folder):
    path, chance = Path(folder, "model.safetensors"), random.Random(0)
    x = np.random.default_rng(0).normal(size=(4, 200)).astype(np.float32)
    y = np.arange(4)
    # Many weights and few rows, so that much of the time goes to saving.
    net = an.Sequential(an.Dense(500), an.ReLU(), an.Dropout(0.5), an.Dense(4))
    unbroken = an.Model(net, loss=an.SoftmaxCrossEntropy(), optimizer=an.Adam(), compile=False)
    unbroken.fit(x, y, epochs=1, callbacks=[an.Checkpoint(path)], progress=False)
    for _ in range(kills):
        model, before = an.load(path), path.stat().st_mtime_ns
        if not (child := os.fork()):
            try:
                model.fit(x, y, epochs=10**4, callbacks=[an.Checkpoint(path)], progress=False)
            finally:
                os._exit(1)
        while path.stat().st_mtime_ns == before:
            assert os.waitpid(child, os.WNOHANG) == (0, 0), "the run ended by itself"
            time.sleep(0.001)
        time.sleep(chance.uniform(0, 0.03))
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    survivor = an.load(path)
    unbroken.fit(x, y, epochs=survivor.epochs - 1, progress=False)
    for name, param in unbroken.params.items():
        np.testing.assert_array_equal(survivor.params[name], param)
    mid_write = len(list(path.parent.glob(".*.partial")))
    print(f"{kills} kills, {mid_write} during a write: {survivor.epochs} epochs, bit for bit")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(int(sys.argv[1]), folder)
