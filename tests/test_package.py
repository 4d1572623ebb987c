"""The public names, which are imported when they are first used."""

import subprocess
import sys

import pytest

import arraynet as an
from tests.support import classification, make_model


def fresh(code, *arguments):
    subprocess.run([sys.executable, "-W", "error", "-c", code, *arguments], check=True)


def test_the_import_loads_no_compiler_and_no_extra():
    fresh(
        "import sys, arraynet\n"
        "heavy = {'arraynet.compiler', 'llvmlite', 'optuna', 'sklearn', 'matplotlib', 'tqdm'}\n"
        "assert not heavy & sys.modules.keys()"
    )


def test_every_name_can_be_the_first_one_used():
    fresh(
        "import sys, arraynet\n"
        "for name in arraynet.__all__:\n"
        "    for module in [m for m in sys.modules if m.startswith('arraynet')]:\n"
        "        del sys.modules[module]\n"
        "    getattr(__import__('arraynet'), name)"
    )


def test_a_file_opens_before_its_classes_have_been_named(tmp_path):
    x, _ = classification()
    loss = an.BatchObjective(an.PoissonDeviance())
    make_model(net=an.Dense(2), loss=loss).build(x).save(tmp_path / "model")
    fresh("import sys, arraynet; arraynet.load(sys.argv[1])", tmp_path / "model")


def test_names_are_listed_and_a_wrong_one_is_refused():
    assert {"Dense", "Model", "tuning"} <= set(dir(an))
    with pytest.raises(AttributeError, match="no attribute 'Dens'"):
        _ = an.Dens
