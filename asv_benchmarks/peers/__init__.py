"""Times arraynet beside other libraries. Each `with_*` module builds a `Network` in one of them.

Its `trainer(network, x, y, device)` gives a function that trains for one epoch, waits for the
device, and returns the epoch's mean loss. Its `predictor(network, x)` gives a function from NumPy
rows to NumPy probabilities, on the CPU.
"""

import os


def tf32():
    """Whether arraynet multiplies in TF32 on a GPU, so that the others should too."""
    return int(os.environ.get("CUPY_TF32", "0")) > 0
