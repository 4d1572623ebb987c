import ast
from pathlib import Path

from tests.conftest import OPTIONAL

_ON_A_GPU_MACHINE = {"cupy", "jax", "torch"}


def test_no_missing_package_can_drop_a_module_from_the_gpu_suite():
    """A module that imports a missing package at its top is skipped with all its GPU tests."""
    at_risk = {}
    for path in Path(__file__).parent.rglob("test_*.py"):
        if path.parent.name == "sklearn":
            continue  # the estimators themselves need scikit-learn
        tree = ast.parse(path.read_text(encoding="utf-8"))
        tests = [n for n in tree.body if isinstance(n, ast.FunctionDef) and n.name[:5] == "test_"]
        fixtures = {argument.arg for test in tests for argument in test.args.args}
        marked = any(isinstance(n, ast.Attribute) and n.attr == "gpu" for n in ast.walk(tree))
        names = [n.module or "" for n in tree.body if isinstance(n, ast.ImportFrom)]
        names += [a.name for n in tree.body if isinstance(n, ast.Import) for a in n.names]
        needed = {part for name in names for part in name.split(".")} & OPTIONAL - _ON_A_GPU_MACHINE
        if needed and (marked or fixtures & {"place", "backend"}):
            at_risk[path.name] = needed
    assert not at_risk, "import these inside the tests that use them, with pytest.importorskip"
