"""The native loop over steps, and how it shares a stage among threads.

A share is a list of records, each [size in bytes, kernel, arguments...]. The calling thread posts
each share but the first in a helper's slot, and runs the first. It then takes back any share
that no helper has claimed, so a helper that is asleep or has lost its core delays nothing.
Who runs a share makes no difference to the results.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from arraynet.compiler.cpu.ir import Function, Value
from arraynet.compiler.cpu.target import Target

SLOT_BYTES = 128
"""A slot holds [state, first record, end, step]. Slot 0 has only a flag: a run is in progress."""
_IDLE, _POSTED, _CLAIMED = 0, 1, 2
_SPINS_BEFORE_YIELDING = 200
_SPINS_BEFORE_SLEEPING = 600
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"


class Control(NamedTuple):
    """The first words of a program's memory."""

    fault: int
    start: int
    stop: int
    """The steps are numbered from `start` up to this."""
    team: int
    """The address of the slots, or 0 to work alone."""
    stages: int
    """For each stage: the number of shares, the address of each, and the end of the last."""
    stages_end: int


class RunKernel(NamedTuple):
    """Takes the address of a `Control`."""

    def emit(self, f: Function, target: Target) -> None:
        _, start, stop, team, stages, stages_end = f.arguments(len(Control._fields))
        helped = team.differs(0)
        with f.when(helped):
            _publish(team, 1)
        with _subnormals_flushed(f, target), f.repeat([start, stages]) as loop:
            step, stage = loop.values
            shares = stage.load()
            posted = f.constant(1).unless(helped, shares)
            with f.count(f.constant(1), posted, maybe_empty=True) as each:
                slot = team + each.index * SLOT_BYTES
                words = stage.word(each.index + 1), stage.word(each.index + 2), step
                for i, word in enumerate(words, 1):
                    (slot + 8 * i).store(word)
                _publish(slot, _POSTED)
            _execute(stage.word(1), stage.word((shares + 1).unless(helped, 2)), step)
            with f.count(f.constant(1), posted, maybe_empty=True) as each:
                slot = team + each.index * SLOT_BYTES
                with f.repeat([f.constant(0)], skip=_serve(slot).equals(_IDLE)) as wait:
                    _relax(wait.values[0], target)
                    wait.index, wait.values = _observe(slot).differs(_IDLE), [wait.values[0] + 1]
            following = stage + (shares + 2) * 8
            finished = following.equals(stages_end)
            loop.values = [step.unless(finished, step + 1), following.unless(finished, stages)]
            loop.index = (loop.values[0] < stop) & f.first.load().equals(0)
        with f.when(helped):
            _publish(team, 0)


class HelpKernel(NamedTuple):
    """Takes the addresses of the slots and of its own. Returns a while after the last run."""

    def emit(self, f: Function, target: Target) -> None:
        with _subnormals_flushed(f, target), f.repeat([f.constant(0)]) as loop:
            spins = (loop.values[0] + 1).unless(_serve(f.second).equals(_POSTED), 0)
            _relax(spins, target)
            loop.index = (spins < _SPINS_BEFORE_SLEEPING) | _observe(f.first).differs(0)
            loop.values = [spins]


def _observe(address: Value) -> Value:
    return address.f.value("i64", 1, f"load atomic i64, {address.pointer()} acquire, align 8")


def _publish(address: Value, word: int) -> None:
    address.f.line(f"store atomic i64 {word}, {address.pointer()} release, align 8")


def _serve(slot: Value) -> Value:
    """Run the slot's share if it is still on offer. Gives the state in which it was found."""
    f, state = slot.f, _observe(slot)
    with f.when(state.equals(_POSTED)):
        exchange = f"cmpxchg {slot.pointer()}, i64 {_POSTED}, i64 {_CLAIMED} acq_rel acquire"
        outcome = f.value("{ i64, i1 }", 1, exchange)
        with f.when(f.value("i1", 1, f"extractvalue {outcome}, 1")):
            _execute(slot.word(1), slot.word(2), slot.word(3))
            _publish(slot, _IDLE)
    return state


def _execute(first: Value, end: Value, step: Value) -> None:
    f = first.f
    with f.repeat([first], skip=end <= first) as loop:
        (record,) = loop.values
        f.line(f"call void {record.word(1).pointer().text}({record + 16}, {step})")
        loop.values = [record + record.load()]
        loop.index = loop.values[0] < end


def _relax(spins: Value, target: Target) -> None:
    """After a moment, let any other process have the core."""
    f = spins.f
    if target.is_x86:
        f.call("llvm.x86.sse2.pause", [])
    with f.when(spins > _SPINS_BEFORE_YIELDING):
        f.call(_YIELD, [], "i32")


@contextmanager
def _subnormals_flushed(f: Function, target: Target) -> Iterator[None]:
    """Arithmetic on subnormal numbers can be a hundred times slower."""
    if target.is_x86:
        saved, flushing = (f.value("ptr", 1, "alloca i32") for _ in range(2))
        f.call("llvm.x86.sse.stmxcsr", [saved])
        # Flush results and inputs, mask all exceptions, and round to nearest.
        f.line(f"store i32 {0x8000 | 0x40 | 0x1F80}, {flushing}")
        f.call("llvm.x86.sse.ldmxcsr", [flushing])
        yield
        f.call("llvm.x86.sse.ldmxcsr", [saved])
    else:
        saved = f.call("llvm.aarch64.get.fpcr", [], "i64")
        f.call("llvm.aarch64.set.fpcr", [f.constant(1 << 24)])
        yield
        f.call("llvm.aarch64.set.fpcr", [saved])
