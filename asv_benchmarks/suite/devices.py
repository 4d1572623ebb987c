"""The devices on which benchmarks run."""

DEVICES = ["cpu", "cuda"]


def require(device):
    """Make asv skip the benchmark, unless the device is there."""
    if device == "cpu":
        return
    try:
        import cupy
    except ImportError:
        raise NotImplementedError("CuPy is not installed") from None
    if not cupy.cuda.is_available():
        raise NotImplementedError("there is no GPU")


def put(array, device):
    if device == "cpu":
        return array
    import cupy

    return cupy.asarray(array)


def wait(device):
    """Timed code ends with this, since a GPU works behind the caller's back."""
    if device == "cuda":
        import cupy

        cupy.cuda.Device().synchronize()
