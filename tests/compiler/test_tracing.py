import operator

import numpy as np
import pytest

from arraynet.compiler.graph import TraceError
from arraynet.compiler.symbols import Symbol
from arraynet.compiler.tracing import array_input, graph_of, number_input


def test_a_setting_that_equals_another_number_keeps_the_structure():
    def graph(setting):
        x = array_input("x", (2,), "float32")
        return graph_of({"y": (x * 0.5 + 1) * setting})

    assert len({graph(setting).structure for setting in (0.3, 0.5, 1.0)}) == 1
    assert graph(0.5).numbers == (0.5, 1.0, 0.5)


def test_repeated_work_on_whole_numbers_and_scalars_is_done_once():
    x, step = array_input("x", (2,), "float32"), number_input("step", "int64")
    graph = graph_of({"a": (x + 1) * (1 - 0.9**step), "b": (x + 1) * (1 - 0.9**step)})
    assert len({position for _, position in graph.structure.outputs}) == 1


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow", "matmul", "lt", "eq"])
def test_numpys_operators_give_way_to_symbols(name):
    x = array_input("x", (2, 2), "float32")
    for left in [np.ones((2, 2), np.float32)] + [np.float32(2)] * (name != "matmul"):
        assert isinstance(getattr(operator, name)(left, x), Symbol)


@pytest.mark.parametrize("function", [np.exp, np.sum, np.mean, np.sort, np.asarray])
def test_numpys_functions_are_refused_in_plain_words(function):
    with pytest.raises(TraceError, match="passes an array to NumPy"):
        function(array_input("x", (2, 2), "float32"))
