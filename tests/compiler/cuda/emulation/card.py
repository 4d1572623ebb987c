"""Devices, streams, graphs and memory.

Kernels and graphs run only when their stream is next used or waited for. So work on the wrong
stream never runs, and memory that is dropped too early is found to be gone.
"""

import ctypes
import itertools
import threading
import weakref
from types import SimpleNamespace

import numpy as np

from tests.compiler.cuda.emulation import compilers

GARBAGE = 0xFF
"""As floats, NaN."""
RUNTIME = SimpleNamespace(getDeviceCount=lambda: 2)
_MARGIN = 512
_RUNNING = threading.RLock()
_STREAMS = weakref.WeakValueDictionary()
_quarantine = []

events = []
"""Each "wait" for a device, "upload" from the host and "graph" launch, with its stream."""


class _Current(threading.local):
    def __init__(self):
        self.device, self.streams = 0, {}


_current = _Current()


class Device:
    __hash__ = None

    def __init__(self, device=None):
        self.id, self._before = _current.device if device is None else int(device), []

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and other.id == self.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def __enter__(self):
        self._before.append(_current.device)
        _current.device = self.id
        return self

    def __exit__(self, *error):
        _current.device = self._before.pop()


class Stream:
    _pointers = itertools.count(1)

    def __init__(self, non_blocking=False):
        self.ptr, self.device_id = next(self._pointers), _current.device
        self._non_blocking, self._queued, self._captured, self._before = non_blocking, [], None, []
        _STREAMS[self.ptr] = self

    def __enter__(self):
        assert self.device_id == _current.device, "the stream belongs to another device"
        self._before.append(current_stream())
        _current.streams[self.device_id] = self
        return self

    def __exit__(self, *error):
        _current.streams[self.device_id] = self._before.pop()

    @property
    def capturing(self):
        return self._captured is not None

    def queue(self, work):
        assert self.device_id == _current.device, "the stream belongs to another device"
        (self._captured if self.capturing else self._queued).append(work)

    def catch_up(self):
        assert not self.capturing, "only kernels and cuBLAS are expected during a capture"
        with _RUNNING:
            queued, self._queued = self._queued, []
            for work in queued:
                work()

    def synchronize(self):
        events.append(("wait", self))
        self.catch_up()

    def begin_capture(self):
        assert self._non_blocking, "any use of the default stream would spoil the capture"
        self._captured = []

    def end_capture(self):
        captured, self._captured = self._captured, None

        def launch(stream=None):
            stream = stream or current_stream()
            assert stream.device_id == self.device_id, "the graph belongs to another device"
            events.append(("graph", stream))
            for work in captured:
                stream.queue(work)

        return SimpleNamespace(launch=launch)


def _default_stream(device):
    with Device(device):
        return Stream()


_DEFAULT_STREAMS = [_default_stream(device) for device in range(RUNTIME.getDeviceCount())]


def current_stream():
    return _current.streams.get(_current.device, _DEFAULT_STREAMS[_current.device])


def stream_at(pointer):
    return _STREAMS[pointer]


def allocate(size):
    """Bytes between margins that kernels may not touch. Nor may they touch these, once dropped."""
    host, whole = compilers.host(), np.full(size + 3 * _MARGIN, GARBAGE, np.uint8)
    start = (whole.ctypes.data + 2 * _MARGIN) // _MARGIN * _MARGIN
    host.forbid(whole.ctypes.data, len(whole))
    host.allow(start, size)
    owner = (ctypes.c_char * size).from_address(start)
    weakref.finalize(owner, _drop, whole).atexit = False
    return np.frombuffer(owner, np.uint8)


def _drop(whole):
    compilers.host().forbid(whole.ctypes.data, len(whole))
    _quarantine.append(whole)


def clear():
    """Between tests: forget the events, and give dropped memory back to the host."""
    events.clear()
    while _quarantine:
        whole = _quarantine.pop()
        compilers.host().allow(whole.ctypes.data, len(whole))
