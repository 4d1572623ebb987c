"""Running a function once on symbols, to get its graph."""

from collections.abc import Container, Mapping
from operator import attrgetter
from typing import Any

from arraynet.arrays import Place, Shape
from arraynet.compiler import namespace
from arraynet.compiler.graph import Graph, Node, Structure
from arraynet.compiler.symbols import DEVICE, Operand, Symbol, as_symbol, kind_of

TRACED = Place(namespace, DEVICE)


def array_input(name: str, shape: Shape, dtype: str) -> Symbol:
    return Symbol("input", (), tuple(shape), kind_of(dtype), name)


def number_input(name: str, dtype: str) -> Symbol:
    """An input that formulas see as a Python number: "int64" or "float64"."""
    return Symbol("input", (), (), dtype, name, weak=True)


def ancestry(outputs: Mapping[str, Symbol], stop: Container[int] = ()) -> list[Symbol]:
    """The symbols that `outputs` depend on, oldest first, looking past no serial in `stop`."""
    found = {symbol.serial: symbol for symbol in outputs.values()}
    waiting = list(found.values())
    while waiting:
        latest = waiting.pop()
        for symbol in () if latest.serial in stop else latest.inputs:
            if symbol.serial not in found:
                found[symbol.serial] = symbol
                waiting.append(symbol)
    return sorted(found.values(), key=attrgetter("serial"))


def graph_of(outputs: Mapping[str, Operand]) -> Graph:
    """The graph that computes `outputs`, without unused or repeated work."""
    symbols = {name: as_symbol(output) for name, output in outputs.items()}
    nodes: dict[Node, int] = {}
    numbers: dict[tuple[Any, str], int] = {}
    positions: dict[int, int] = {}
    for symbol in ancestry(symbols):
        attr = symbol.attr
        if symbol.op == "reshape" and symbol.shape == symbol.inputs[0].shape:
            positions[symbol.serial] = positions[symbol.inputs[0].serial]
            continue
        if symbol.op == "number":
            attr = numbers.setdefault(_number_key(symbol), len(numbers))
        inputs = tuple([positions[x.serial] for x in symbol.inputs])
        node = Node(symbol.op, inputs, symbol.shape, symbol.kind, attr)
        positions[symbol.serial] = nodes.setdefault(node, len(nodes))
    named = tuple((name, positions[symbol.serial]) for name, symbol in symbols.items())
    return Graph(Structure(tuple(nodes), named), tuple(float.fromhex(text) for _, text in numbers))


def _number_key(symbol: Symbol) -> tuple[Any, str]:
    """Numbers with equal keys share an index.

    A float that meets an array shares none: it may be a setting, and the structure must not change
    when that happens to equal another number.
    """
    is_shared = symbol.weak or type(symbol.attr) is int
    text = float(symbol.attr).hex()  # and not the value, as -0.0 == 0.0
    return (type(symbol.attr) if is_shared else symbol.serial), text
