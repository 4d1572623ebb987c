"""The process's helper threads. They sleep unless a run has just wanted them."""

import ctypes
import os
import queue
import threading
from collections.abc import Callable, Collection
from contextvars import ContextVar

from arraynet.compiler.cpu import jit
from arraynet.compiler.cpu.layout import address_of, allocate
from arraynet.compiler.cpu.runtime import SLOT_BYTES, HelpKernel
from arraynet.compiler.cpu.target import host_target

MOST_THREADS = 64
NATIVE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
"""A call through this type releases the GIL."""
core_share: ContextVar[int] = ContextVar("core_share", default=MOST_THREADS)
"""Set lower where other processes of the same job use this one's cores."""


def usable_cores() -> Collection[int]:
    return (
        os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    )


def thread_limit() -> int:
    """The cores that this process may use, or fewer if the environment says so."""
    limit = min(len(usable_cores()), core_share.get(), MOST_THREADS)
    if setting := os.environ.get("ARRAYNET_NUM_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"ARRAYNET_NUM_THREADS must be at least 1, not {setting!r}")
        return min(int(setting), MOST_THREADS)
    # OpenMP's setting may list one number for each level of nesting.
    outer = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(limit, int(outer)) if outer.isdecimal() and int(outer) else limit


class Team:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        """Held by the one run that the helpers serve. Other runs work alone."""
        slots = allocate(MOST_THREADS * SLOT_BYTES)
        jit.keep_forever(slots)
        self._slots = address_of(slots)
        self._bells: list[queue.SimpleQueue[None]] = []

    def wake(self, helpers: int) -> int:
        """Gives the address of the slots."""
        while len(self._bells) < helpers:
            bell: queue.SimpleQueue[None] = queue.SimpleQueue()
            serve = NATIVE(*jit.addresses([HelpKernel()], host_target()))
            arguments = bell, serve, self._slots + (len(self._bells) + 1) * SLOT_BYTES
            threading.Thread(
                target=self._help, args=arguments, name="arraynet", daemon=True
            ).start()
            self._bells.append(bell)
        for bell in self._bells[:helpers]:
            if bell.empty():
                bell.put(None)
        return self._slots

    def _help(
        self, bell: queue.SimpleQueue[None], serve: Callable[[int, int], None], slot: int
    ) -> None:
        while True:
            bell.get()
            serve(self._slots, slot)


team = Team()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: Team.__init__(team))  # threads do not survive
