"""The project's checks. `nox` runs all but `gpu`. Arguments after `--` go to pytest."""

import re
import shutil
import subprocess

import nox

nox.needs_version = ">=2025.2.9"
nox.options.sessions = ["tests", "lint", "interop", "demo", "cuda"]

PROJECT = nox.project.load_toml("pyproject.toml")
PARALLEL = ("--numprocesses", "auto", "--maxprocesses", "4")


def install(session: nox.Session, *groups: str, extra: str = "") -> None:
    project = f".[{extra}]" if extra else "."
    session.install("-e", project, *nox.project.dependency_groups(PROJECT, *groups))


def cuda_extra() -> str:
    """The extra that suits this machine's NVIDIA driver, if it has one."""
    if not shutil.which("nvidia-smi"):
        return ""
    status = subprocess.run(["nvidia-smi"], capture_output=True, text=True).stdout
    version = re.search(r"CUDA.*Version: *(\d+)", status)
    return "" if not version else "cuda13" if int(version[1]) >= 13 else "cuda12"


@nox.session
def tests(session: nox.Session) -> None:
    """Test on NumPy and array-api-strict, and on CuPy where there is a GPU."""
    install(session, "test", extra=cuda_extra())
    session.run("pytest", "-m", "not interop and not cuda", *PARALLEL, *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on everything, and strict mypy on the package."""
    install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")


@nox.session
def interop(session: nox.Session) -> None:
    """Test on PyTorch and JAX, and against PyTorch and ONNX Runtime."""
    install(session, "interop")
    session.run("pytest", "-m", "interop", *PARALLEL, *session.posargs)


@nox.session
def demo(session: nox.Session) -> None:
    """Train on scikit-learn's bundled digits, and print the test accuracy."""
    install(session, extra="sklearn")
    session.run("python", "docs/examples/digits.py")


@nox.session
def cuda(session: nox.Session) -> None:
    """Compile the GPU's kernels with NVRTC, and run them on the host. It needs g++, and no GPU."""
    install(session, "cuda")
    session.run("pytest", "-m", "cuda", "tests/compiler/cuda", *PARALLEL, *session.posargs)


@nox.session(venv_backend="none")
def gpu(session: nox.Session) -> None:
    """Test on the active environment's CuPy. It fails where there is no GPU."""
    # pytest alone would skip every test, and succeed.
    session.run("python", "-c", "import cupy; assert cupy.cuda.is_available(), 'there is no GPU'")
    session.run("python", "-m", "pytest", "-m", "gpu", *session.posargs)


@nox.session
def peers(session: nox.Session) -> None:
    """Time arraynet beside JAX, PyTorch, ONNX Runtime and scikit-learn. Try `-- --help`."""
    install(session, "peers")
    session.run("python", "-m", "asv_benchmarks.peers", *session.posargs)
