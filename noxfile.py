"""The project's checks. `nox --list` describes them. Arguments after `--` go to the tool."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.sessions = ["tests", "lint", "interop", "demo", "cuda", "docs"]

PROJECT = nox.project.load_toml("pyproject.toml")
PARALLEL = ("--numprocesses", "auto", "--maxprocesses", "4")
LAB = Path("asv_benchmarks").resolve()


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
    session.run("pytest", "-m", "not interop", *PARALLEL, *session.posargs)


@nox.session
@nox.parametrize("python,oldest", [("3.11", True), ("3.13", False)], ids=["oldest", "newest"])
def versions(session: nox.Session, oldest: bool) -> None:
    """Test on the oldest releases that pyproject.toml allows, and on the newest."""
    needs = [*PROJECT["project"]["dependencies"], *nox.project.dependency_groups(PROJECT, "test")]
    session.install("-e", ".", *(need.replace(">=", "==") if oldest else need for need in needs))
    session.run("pytest", "-m", "not interop", *PARALLEL, *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on everything, and strict mypy and the rules for imports on the package."""
    install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports", "--no-cache", "--no-logo")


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
    folders = "tests/compiler/cuda", "tests/gpu"
    session.run("pytest", "--emulate-gpu", *folders, *PARALLEL, *session.posargs)


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual in build/docs, with warnings as errors."""
    install(session, "docs", extra="sklearn")
    options = "--fail-on-warning", "--fresh-env", "--quiet"
    session.run("sphinx-build", *options, "docs", "build/docs", *session.posargs)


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


def prepare_asv(session: nox.Session, *, keep_results: bool) -> tuple[str, Path]:
    """The option that gives asv its settings, and the folder of the dashboard."""
    session.install(*nox.project.dependency_groups(PROJECT, "benchmarks"))
    text = (LAB / "asv.conf.json").read_text()
    if extra := cuda_extra():
        text = text.replace("[sklearn]", f"[sklearn,{extra}]")
    settings, scratch = json.loads(text), Path(session.create_tmp()).resolve()
    for key in ("repo", "benchmark_dir", "env_dir", "results_dir", "html_dir"):
        settings[key] = str((LAB / settings[key]).resolve())
    if not keep_results:
        settings |= {key: str(scratch / key) for key in ("results_dir", "html_dir")}
    (scratch / "asv.conf.json").write_text(json.dumps(settings))
    config = f"--config={scratch / 'asv.conf.json'}"
    session.run("asv", "machine", config, "--yes", silent=True)
    return config, Path(settings["html_dir"])


def cases(session: nox.Session, *unwanted: str) -> list[str]:
    """Leaves out the cases with these parameters, unless the caller has chosen some."""
    unwanted += () if cuda_extra() else ("cuda",)  # asv takes a process to skip each one
    if not unwanted or any(word.startswith(("-b", "--bench")) for word in session.posargs):
        return []
    return ["--bench", f"^(?!.*'({'|'.join(unwanted)})')"]


@nox.session
def benchmarks(session: nox.Session) -> None:
    """Run asv on the last commit, and build the dashboard. `-- --quick` only tries the suite."""
    quick = "--quick" in session.posargs
    config, dashboard = prepare_asv(session, keep_results=not quick)
    chosen = cases(session, *(("large", "wide", "mnist", "fashion_mnist") if quick else ()))
    session.run("asv", "run", config, "--show-stderr", *chosen, *session.posargs)
    session.run("asv", "publish", config)
    session.log(f"To see the dashboard: python -m http.server -b 127.0.0.1 -d {dashboard}")


@nox.session
def compare(session: nox.Session) -> None:
    """Fail if the last commit is slower than its parent. Or name two: `-- main HEAD`."""
    config, _ = prepare_asv(session, keep_results=False)
    options = "--factor=1.25", "--interleave-rounds", "--split", "--show-stderr"
    names_commits = session.posargs and not session.posargs[0].startswith("-")
    arguments = session.posargs if names_commits else ["HEAD", *session.posargs]
    session.run("asv", "continuous", config, *options, *cases(session), *arguments)
