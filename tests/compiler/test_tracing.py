from arraynet.compiler.tracing import array_input, graph_of, number_input


def test_a_setting_that_equals_another_number_keeps_the_structure():
    def graph(setting):
        x = array_input("x", (2,), "float32")
        return graph_of({"y": (x * 0.5 + 1) * setting})

    assert len({graph(setting).structure for setting in (0.3, 0.5, 1.0)}) == 1
    assert graph(0.5).numbers == (0.5, 1.0, 0.5)


def test_repeated_work_on_whole_numbers_and_scalars_is_done_once():
    x, step = array_input("x", (2,), "float32"), number_input("step", "int64")
    graph = graph_of({name: (x + 1) * (1 - 0.9**step) for name in "ab"})
    assert len({position for _, position in graph.structure.outputs}) == 1
