"""Running a function of a test module on real MPI ranks."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import mpi4py  # noqa: F401  Without it, the modules that import this one are skipped.

ROOT = Path(__file__).parent.parent.parent


def launch(ranks, function, *arguments):
    """Call `function(comm, *arguments)` on each rank. The arguments must be literals."""
    folders = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [shutil.which("mpiexec", path=folders), "-n", str(ranks), sys.executable]
    command += ["-W", "error", "-m", __name__, function.__code__.co_filename, function.__name__]
    settings = {
        # With more ranks than cores, one that spins as it waits holds up the rest.
        "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",
        "MPIEXEC_TIMEOUT": "300",
    }
    return subprocess.run(
        [*command, repr(arguments)],
        cwd=ROOT,
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )


def on_ranks(ranks, function, *arguments):
    """Require that the function returns on every rank."""
    job = launch(ranks, function, *arguments)
    assert (job.returncode, job.stdout.count("returned")) == (0, ranks), job.stdout + job.stderr


def shard(comm, *arrays, edges=(7, 29)):
    """This rank's rows, of shards that are far from even."""
    cuts = [0, *edges[: comm.size - 1], None]
    return [array[cuts[comm.rank] : cuts[comm.rank + 1], ...] for array in arrays]


if __name__ == "__main__":
    import ast
    import traceback

    from mpi4py import MPI

    _, path, name, literal = sys.argv
    try:
        runpy.run_path(path)[name](MPI.COMM_WORLD, *ast.literal_eval(literal))
    except BaseException:
        traceback.print_exc()
        MPI.COMM_WORLD.Abort(2)
    sys.stdout.write("returned\n")
