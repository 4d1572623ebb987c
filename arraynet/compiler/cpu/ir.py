"""Writes LLVM IR as text. No optimisation pass runs on it, so it is written as it should run.

Addresses are plain 64-bit integers.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

KINDS = {"bool": "i1", "int32": "i32", "int64": "i64", "float32": "float", "float64": "double"}
BITS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64, "float": 32, "double": 64}
_SUFFIXES = {"float": "f32", "double": "f64"}
_WHOLE_PREDICATES = {"olt": "slt", "ole": "sle", "oeq": "eq", "une": "ne"}

Operand: TypeAlias = "Value | float"


def _binary(
    whole: str, real: str = "", swap: bool = False
) -> Callable[["Value", Operand], "Value"]:
    def method(self: "Value", other: Operand) -> "Value":
        a, b = (self.like(other), self) if swap else (self, self.like(other))
        return a.op(real if self.is_real else whole, b)

    return method


class Value:
    """A scalar, or a vector of `lanes` elements. Its operators emit instructions."""

    __slots__ = ("f", "kind", "lanes", "text")

    def __init__(self, f: "Function", kind: str, lanes: int, text: str) -> None:
        self.f, self.kind, self.lanes, self.text = f, kind, lanes, text

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    @property
    def type(self) -> str:
        return type_name(self.kind, self.lanes)

    @property
    def is_real(self) -> bool:
        return self.kind in _SUFFIXES

    def like(self, other: Operand) -> "Value":
        return other if isinstance(other, Value) else self.f.constant(other, self.kind, self.lanes)

    def op(self, name: str, other: Operand) -> "Value":
        return self.f.value(self.kind, self.lanes, f"{name} {self}, {self.like(other).text}")

    __add__ = __radd__ = _binary("add", "fadd")
    __mul__ = __rmul__ = _binary("mul", "fmul")
    __sub__, __rsub__ = _binary("sub", "fsub"), _binary("sub", "fsub", swap=True)
    __truediv__, __rtruediv__ = _binary("", "fdiv"), _binary("", "fdiv", swap=True)
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("ashr")

    def __neg__(self) -> "Value":
        return self.f.value(self.kind, self.lanes, f"fneg {self}") if self.is_real else 0 - self

    def compare(self, predicate: str, other: Operand) -> "Value":
        """The predicate has its floating-point name, or is an unsigned one."""
        test = "fcmp" if self.is_real else "icmp"
        predicate = predicate if self.is_real else _WHOLE_PREDICATES.get(predicate, predicate)
        return self.f.value("i1", self.lanes, f"{test} {predicate} {self}, {self.like(other).text}")

    def __lt__(self, other: Operand) -> "Value":
        return self.compare("olt", other)

    def __le__(self, other: Operand) -> "Value":
        return self.compare("ole", other)

    def __gt__(self, other: Operand) -> "Value":
        return self.like(other) < self

    def equals(self, other: Operand) -> "Value":
        return self.compare("oeq", other)

    def differs(self, other: Operand) -> "Value":
        return self.compare("une", other)

    def unless(self, condition: "Value", other: Operand) -> "Value":
        """This value, but `other` where the condition holds."""
        return self.f.value(
            self.kind, self.lanes, f"select {condition}, {self.like(other)}, {self}"
        )

    def convert(self, how: str, kind: str) -> "Value":
        if kind == self.kind:
            return self
        return self.f.value(kind, self.lanes, f"{how} {self} to {type_name(kind, self.lanes)}")

    def intrinsic(self, name: str, *others: Operand) -> "Value":
        suffix = f"v{self.lanes}" * (self.lanes > 1) + _SUFFIXES.get(self.kind, self.kind)
        arguments = [self, *map(self.like, others)]
        return self.f.call(f"llvm.{name}.{suffix}", arguments, self.kind, self.lanes)

    def times_plus(self, factor: Operand, term: Operand) -> "Value":
        return self.intrinsic("fmuladd", factor, term)

    def shuffle(self, other: "Value", picks: Sequence[int]) -> "Value":
        """Lanes of this vector followed by the other."""
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        return self.f.value(self.kind, len(picks), f"shufflevector {self}, {other}, {mask}")

    def splat(self, lanes: int) -> "Value":
        if lanes == 1:
            return self
        vector = type_name(self.kind, lanes)
        first = self.f.value(self.kind, lanes, f"insertelement {vector} poison, {self}, i32 0")
        return first.shuffle(first, [0] * lanes)

    def lane(self, index: int) -> "Value":
        if self.lanes == 1:
            return self
        return self.f.value(self.kind, 1, f"extractelement {self}, i32 {index}")

    def fold(self, combine: Callable[["Value", "Value"], "Value"]) -> "Value":
        """Combine the lanes into a scalar, in pairs."""
        x = self
        while x.lanes > 2:
            half = x.lanes // 2
            x = combine(x.shuffle(x, range(half)), x.shuffle(x, range(half, 2 * half)))
        return x if x.lanes == 1 else combine(x.lane(0), x.lane(1))

    def pointer(self) -> "Value":
        return self.convert("inttoptr", "ptr")

    def load(self, kind: str = "i64", lanes: int = 1) -> "Value":
        return self.f.value(
            kind, lanes, f"load {type_name(kind, lanes)}, {self.pointer()}, align 1"
        )

    def store(self, value: "Value") -> None:
        self.f.line(f"store {value}, {self.pointer()}, align 1")

    def word(self, index: "Value | int") -> "Value":
        """An entry of the table of 64-bit integers at this address."""
        return (self + index * 8).load()

    def prefetch(self, *, write: bool = False) -> None:
        hints = [self.f.constant(hint, "i32") for hint in (write, 3, 1)]  # keep it; it is data
        self.f.call("llvm.prefetch.p0", [self.pointer(), *hints])


def type_name(kind: str, lanes: int) -> str:
    return kind if lanes == 1 else f"<{lanes} x {kind}>"


class Loop:
    """Inside the loop, `values` come from the last round, and are replaced for the next."""

    def __init__(self, index: Value, values: list[Value]) -> None:
        self.index, self.values = index, values


class Function:
    """A function of two 64-bit integers, `first` and `second`, that returns nothing."""

    def __init__(self) -> None:
        self.declarations: set[str] = set()
        self._lines = ["entry:"]
        self._block = "entry"
        self._arguments_taken = 0
        self.first, self.second = Value(self, "i64", 1, "%first"), Value(self, "i64", 1, "%second")

    def definition(self, name: str) -> str:
        body = "\n".join(self._lines)
        return f"define void @{name}(i64 %first, i64 %second) #0 {{\n{body}\nret void\n}}"

    def line(self, text: str) -> None:
        self._lines.append(text)

    def value(self, kind: str, lanes: int, text: str) -> Value:
        name = f"%v{len(self._lines)}"
        self._lines.append(f"{name} = {text}")
        return Value(self, kind, lanes, name)

    def constant(self, number: Any, kind: str = "i64", lanes: int = 1) -> Value:
        if kind == "float":
            (number,) = struct.unpack("f", struct.pack("f", number))
        text = "0x" + struct.pack(">d", number).hex() if kind in _SUFFIXES else str(int(number))
        return Value(self, kind, lanes, text if lanes == 1 else f"splat ({kind} {text})")

    def lane_numbers(self, lanes: int) -> Value:
        numbers = ", ".join(f"i32 {lane}" for lane in range(lanes))
        return Value(self, "i32", lanes, f"<{numbers}>" if lanes > 1 else "0")

    def arguments(self, count: int) -> list[Value]:
        """The next words of the record that `first` points to."""
        start, self._arguments_taken = self._arguments_taken, self._arguments_taken + count
        return [self.first.word(index) for index in range(start, start + count)]

    def call(
        self, name: str, arguments: Sequence[Value], kind: str = "void", lanes: int = 1
    ) -> Value:
        result = type_name(kind, lanes)
        self.declarations.add(f"declare {result} @{name}({', '.join(a.type for a in arguments)})")
        text = f"call {result} @{name}({', '.join(map(str, arguments))})"
        if kind != "void":
            return self.value(kind, lanes, text)
        self.line(text)
        return Value(self, kind, lanes, "")

    def _label(self) -> str:
        return f"b{len(self._lines)}"

    def _enter(self, label: str) -> None:
        self.line(f"{label}:")
        self._block = label

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        label = self._label()
        self.line(f"br {condition}, label %{label}, label %{label}.end")
        self._enter(label)
        yield
        self.line(f"br label %{label}.end")
        self._enter(f"{label}.end")

    @contextmanager
    def repeat(self, values: Sequence[Value], skip: Value | None = None) -> Iterator[Loop]:
        """Run the body, and again while it sets `loop.index` true. Not at all if `skip`."""
        label, before = self._label(), self._block
        self.line(
            f"br {skip}, label %{label}.end, label %{label}" if skip else f"br label %{label}"
        )
        self._enter(label)
        first_phi = len(self._lines)
        loop = Loop(self.constant(0, "i1"), [self.value(v.kind, v.lanes, "") for v in values])
        yield loop
        pairs = zip(values, loop.values, strict=True)
        phis = [f"phi {a.type} [{a.text}, %{before}], [{b.text}, %{self._block}]" for a, b in pairs]
        for i, phi in enumerate(phis):
            self._lines[first_phi + i] += phi
        self.line(f"br {loop.index}, label %{label}, label %{label}.end")
        self._enter(f"{label}.end")
        if skip:
            loop.values = [
                self.value(v.kind, v.lanes, p) for v, p in zip(values, phis, strict=True)
            ]

    @contextmanager
    def count(
        self,
        start: Value,
        stop: Value,
        step: "Value | int" = 1,
        values: Sequence[Value] = (),
        *,
        maybe_empty: bool = False,
    ) -> Iterator[Loop]:
        """A loop over `range(start, stop, step)`. After it, `values` holds their last values."""
        with self.repeat([start, *values], stop <= start if maybe_empty else None) as rounds:
            loop = Loop(rounds.values[0], rounds.values[1:])
            yield loop
            following = loop.index + step
            rounds.index, rounds.values = following < stop, [following, *loop.values]
        loop.values = rounds.values[1:]
