"""Each pass as a device function. Addresses are its arguments, so like passes have one text."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from arraynet.arrays import Array
from arraynet.compiler.cuda import tiling
from arraynet.compiler.cuda.offsets import offset_terms
from arraynet.compiler.cuda.operations import expression, literal, neutral
from arraynet.compiler.feeds import FeedForm
from arraynet.compiler.matrices import Access, Matrix
from arraynet.compiler.passes import Pass

Argument: TypeAlias = Matrix | tuple[str, Matrix] | Array | None
"""A matrix's memory, a feed's or a drain's binding, a constant array, or the control words."""


class Function(NamedTuple):
    parameters: list[tuple[str, str]]
    """The type and name of each, after the number of the block."""
    arguments: list[Argument]
    lines: list[str]


def function_of(each: Pass, tile: tiling.Tile, forms: dict[str, FeedForm]) -> Function:
    writer = _Writer(each, tile, forms)
    kinds: dict[str, Callable[[], None]] = {
        "loop": writer.loop,
        "product": writer.product,
        "feed": writer.feed,
        "move": writer.move,
        "drain": writer.drain,
        "gather": writer.gather,
        "scatter": writer.scatter,
        "exchange": writer.exchange,
    }
    kinds[each.kind]()
    return writer.function


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


class _Writer:
    def __init__(self, each: Pass, tile: tiling.Tile, forms: dict[str, FeedForm]) -> None:
        self._each, self._tile, self._forms = each, tile, forms
        self._here = f"r * {each.domain[1]} + c"
        self._lines = [f"const Tile<{', '.join(map(str, each.domain + tile))}> tile(block);"]
        self.function = Function([], [], self._lines)

    def _parameter(self, kind: str, stem: str, argument: Argument) -> str:
        name = f"{stem}{len(self.function.parameters)}"
        self.function.parameters.append((kind, name))
        self.function.arguments.append(argument)
        return name

    def _input(self, source: Matrix) -> str:
        return self._parameter(f"const {source.dtype}*", "source", source)

    def _output(self, result: Matrix) -> str:
        return self._parameter(f"{result.dtype}*", "result", result)

    def _control(self) -> str:
        return self._parameter("Control*", "control", None)

    def _table(self, offsets: Array) -> str:
        dtype = "int32" if np.abs(offsets).max() < 2**31 else "int64"
        return self._parameter(f"const {dtype}*", "offsets", offsets.astype(dtype))

    def _element(self, read: Access, row: str = "r", column: str = "c") -> str:
        """An expression for one element of a read."""
        start = int(read.rows[0] + read.columns[0])
        terms = [str(start)] if start else []
        terms += offset_terms(read.rows, row, self._table)
        terms += offset_terms(read.columns, column, self._table)
        position, source = " + ".join(terms) or "0", read.source
        if source.op == "arange":
            return f"{source.dtype}({position})"
        return f"{self._input(source)}[{position}]"

    def _sweep(self, dtype: str, load: list[str], use: list[str]) -> None:
        """Statements that return a value for element (r, c), and others that take it as `in`."""
        self._lines += [
            f"each_element<{tiling.batch(self._each, self._tile)}>(tile, [&](int r, int c) {{",
            *_indented(load),
            f"}}, [&](int r, int c, {dtype} in) {{",
            *_indented(use),
            "});",
        ]

    def _copy(self, load: list[str], target: str) -> None:
        self._sweep(self._each.results[0].dtype, load, [f"{target}[{self._here}] = in;"])

    def move(self) -> None:
        (read,), (result,) = self._each.reads, self._each.results
        self._copy([f"return {self._element(read)};"], self._output(result))

    def drain(self) -> None:
        (read,), (result,) = self._each.reads, self._each.results
        kind, size = result.dtype, math.prod(self._each.domain)
        binding = self._parameter(f"{kind}* const*", "drain", ("binding", result))
        self._lines.append(f"{kind}* const out = *{binding} + {self._control()}->step * {size};")
        self._copy([f"return {self._element(read)};"], "out")

    def feed(self) -> None:
        (result,) = self._each.results
        form, kind, control = self._forms[result.attr], result.dtype, self._control()
        offsets = form.offsets()
        binding = self._parameter("const Feed*", "feed", ("binding", result))
        self._lines += [f"const Feed feed = *{binding};", f"const int64 step = {control}->step;"]
        address = " + ".join(["feed.row(step, r)", *offset_terms(offsets, "c", self._table)])
        value = f"*reinterpret_cast<const {form.dtype}*>({address})"
        value = f"float({value})" if form.dtype.endswith("float16") else value
        use = [f"{self._output(result)}[{self._here}] = in;"]
        if "float" in form.dtype and "float" in result.dtype:
            magnitude = expression("abs", kind, ["in"])
            use.append(f"if (!({magnitude} < infinity())) {control}->not_finite = 1;")
        self._sweep(kind, [f"return {kind}({value});"], use)

    def exchange(self) -> None:
        """Only joins the parts. The host takes over when the launch has ended."""
        (result,), load, start = self._each.results, [], 0
        for read in self._each.reads[: result.attr]:
            (height, width), place = read.shape, f"(c - {start})"
            element = self._element(read, f"({place} / {width})", f"({place} % {width})")
            start += height * width
            load.append(f"if (c < {start}) return {element};")
        self._copy([*load, f"return {result.dtype}(0);"], self._output(result))

    def gather(self) -> None:
        (values, indices), (result,) = self._each.reads, self._each.results
        (count, width), index = values.shape, self._element(indices)
        load = [
            f"const int row = checked_row({index}, {count}, {self._control()});",
            f"return {self._input(values.source)}[(row < 0 ? 0 : row) * {width} + c];",
        ]
        self._copy(load, self._output(result))

    def scatter(self) -> None:
        (values, indices), (result,) = self._each.reads, self._each.results
        index = f"[&](int r) {{ return {self._element(indices)}; }}"
        rest = self._input(values.source), self._output(result), self._control()
        self._lines.append(f"scatter<{values.shape[0]}>(tile, {index}, {', '.join(rest)});")

    def product(self) -> None:
        each = self._each
        (left, right), (result,) = each.reads, each.results
        along = [_closer(left.columns, left.rows), _closer(right.rows, right.columns)]
        settings = [each.depth, each.group or 0, *tiling.patch(each, self._tile), *map(int, along)]
        self._lines += [
            f"product<{', '.join(map(str, settings))}>(tile,",
            f"  [&](int r, int k) {{ return {self._element(left, 'r', 'k')}; }},",
            f"  [&](int c, int k) {{ return {self._element(right, 'k', 'c')}; }},",
            f"  {self._output(result)});",
        ]

    def loop(self) -> None:
        """Every load of an element comes before its stores, since state is assigned in place."""
        each, use = self._each, list[str]()
        loads: dict[str, str] = {}
        for position, (op, dtype, arguments, attr) in enumerate(each.body.instructions):
            declared, operands = f"{dtype} v{position}", [f"v{i}" for i in arguments]
            if op == "read" and _is_scalar(each.reads[attr]):
                self._lines.append(f"const {declared} = {self._element(each.reads[attr])};")
                continue
            if op == "read":
                loads[declared], value = self._element(each.reads[attr]), f"in.v{position}"
            elif op == "literal":
                value = literal(attr, dtype)
            else:
                value = expression(op, dtype, operands)
            use.append(f"const {declared} = {value};")
        self._lines.append(f"struct Loaded {{ {' '.join(f'{field};' for field in loads)} }};")
        load = [f"return Loaded{{{', '.join(loads.values())}}};"]
        totals = []
        for (position, combine), result in zip(each.body.writes, each.results, strict=True):
            if combine:
                totals.append((f"v{position}", combine, result))
            else:
                use.append(f"{self._output(result)}[{self._here}] = v{position};")
        if totals:
            self._reduce(load, use, totals)
        else:
            self._sweep("Loaded", load, use)

    def _reduce(
        self, load: list[str], use: list[str], totals: list[tuple[str, str, Matrix]]
    ) -> None:
        each, fields, starts, joins, stores = self._each, [], [], [], []
        for i, (_, combine, result) in enumerate(totals):
            fields.append(f"{result.dtype} t{i};")
            starts.append(neutral(combine, result.dtype))
            joins.append(expression(combine, result.dtype, [f"a.t{i}", f"b.t{i}"]))
            stores.append(f"{self._output(result)}[position] = totals.t{i};")
        settings = f"{tiling.batch(each, self._tile)}, {each.group}, {tiling.lanes(each)}"
        self._lines += [
            f"struct Totals {{ {' '.join(fields)} }};",
            f"reduce<{settings}>(tile, [&](int r, int c) {{",
            *_indented(load),
            "}, [&](int r, int c, Loaded in) {",
            *_indented([*use, f"return Totals{{{', '.join(term for term, _, _ in totals)}}};"]),
            f"}}, Totals{{{', '.join(starts)}}}, [](Totals a, Totals b) {{",
            f"  return Totals{{{', '.join(joins)}}};",
            "}, [&](int position, Totals totals) {",
            *_indented(stores),
            "});",
        ]


def _is_scalar(read: Access) -> bool:
    """Whether every element is the same one, which all threads may then load before they start."""
    same = (read.rows == read.rows[0]).all() and (read.columns == read.columns[0]).all()
    # A loop may assign what it reads plainly, so that is left to the one thread that owns it.
    return bool(same) and not (read.plain and read.source.op == "state")


def _closer(these: Array, those: Array) -> bool:
    """Whether neighbours along the first of two axes lie closer together in memory."""
    if len(these) == 1 or len(those) == 1:
        return len(those) == 1
    return bool(abs(these[1] - these[0]) <= abs(those[1] - those[0]))
