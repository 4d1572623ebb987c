"""Runs the code in the README, the manual, the docstrings and the two main examples."""

import doctest
import gzip
import importlib
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "docs" / "examples"


def python_blocks(page):
    """The page with all else blanked out, so that tracebacks give its own line numbers."""
    lines, indent = [], None
    for line in page.read_text(encoding="utf-8").splitlines():
        if line.lstrip().startswith("```"):
            indent = line.index("`") if line.strip() == "```python" else None
            line = ""
        lines.append("" if indent is None else line[indent:])
    return "\n".join(lines)


def pages():
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        if (code := python_blocks(page)).strip():
            marks = [pytest.mark.interop] if re.search("torch|jax|onnx", code) else []
            yield pytest.param(code, id=page.name, marks=marks)


@pytest.mark.parametrize("code", list(pages()))
def test_page(code, tmp_path, monkeypatch):
    script, folder = tmp_path / "page.py", tmp_path / "empty"
    script.write_text(code, encoding="utf-8")
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize(
    "name",
    [
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for path in sorted(ROOT.glob("arraynet/**/*.py"))
        if ">>> " in path.read_text(encoding="utf-8")
    ],
)
def test_docstrings(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert doctest.testmod(importlib.import_module(name)).failed == 0


def accuracy_in(output):
    return float(re.search(r"test accuracy: ([\d.]+)%", output)[1])


def test_the_demo_learns_the_digits(capsys):
    runpy.run_path(str(EXAMPLES / "digits.py"), run_name="__main__")
    assert accuracy_in(capsys.readouterr().out) > 95


def fashion_mnist(*arguments):
    command = [sys.executable, EXAMPLES / "fashion_mnist.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_fashion_mnist_trains_on_a_folder_of_idx_files(tmp_path):
    labels = np.arange(500, dtype=np.uint8) % 10
    images = 255 * np.eye(16, dtype=np.uint8)[labels].reshape(-1, 4, 4)
    for name, array in (("images-idx3-ubyte", images), ("labels-idx1-ubyte", labels)):
        data = (
            bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
        )
        (tmp_path / f"train-{name}").write_bytes(data)
        (tmp_path / f"t10k-{name}.gz").write_bytes(gzip.compress(data))
    output = fashion_mnist(tmp_path).stdout
    assert output.count("epoch") == 10
    assert accuracy_in(output) == 100

    (tmp_path / "train-labels-idx1-ubyte").write_bytes(data[:-1])
    assert "should hold 500 values, but holds 499" in fashion_mnist(tmp_path).stderr


@pytest.mark.parametrize("name", ["arraynet", "arraynet.tuning", "arraynet.sklearn"])
def test_the_api_page_has_every_public_name(name):
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    module = pytest.importorskip(name)
    public = {name for name in module.__all__ if callable(getattr(module, name))}
    assert public <= set(re.findall(r"^\.\. auto\w+:: (\w+)$", page, re.MULTILINE))
