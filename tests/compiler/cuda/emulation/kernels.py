"""Runs generated kernels on the host.

The sanitizer lets a kernel touch only live arrays and, within a program's memory, only the
matrices that the plan gives its launch. What a launch is to write holds NaN when it starts.
"""

import ctypes

from arraynet.compiler.cuda.linking import size_of
from arraynet.compiler.cuda.tiling import SCRATCH_BYTES
from tests.compiler.cuda.emulation import card, compilers

ORDERS = ("forward", "backward", "shuffled")
order = "shuffled"
"""Of the blocks, and of a block's threads between two barriers."""
_images = {}


class KernelError(AssertionError):
    pass


def remembering(link):
    def remember(*arguments):
        image = link(*arguments)
        _images[image.source] = image
        return image

    return remember


def edit(source):
    """A test may replace this, to plant a fault in what the host runs."""
    return source


class RawModule:
    def __init__(self, *, code, options):
        compilers.for_hopper(code, options)
        self._library, self._image = compilers.for_host(edit(code)), _images[code]

    def get_function(self, name):
        def call(grid, block, arguments):
            assert all(array.device == card.Device() for array in arguments)
            # A graph keeps addresses, and not arrays.
            spans = [(array.data.ptr, array.nbytes) for array in arguments]
            card.current_stream().queue(lambda: self._launch(name, *grid, *block, *spans))

        return call

    def _launch(self, name, blocks, threads, arena, state):
        host, library = compilers.host(), self._library
        for span in (arena, state):
            assert host.is_allowed(*span), "the graph has outlived its memory"
            host.forbid(*span)
        self._allow(int(name.removeprefix("launch")), {"arena": arena[0], "state": state[0]})
        shared = ctypes.addressof(ctypes.c_char.in_dll(library, "scratch")), SCRATCH_BYTES
        arguments = arena[0], state[0], *shared, ORDERS.index(order)
        outcome = host.launch(library[name], blocks, threads, *arguments)
        host.allow(*arena)
        host.allow(*state)
        if outcome:
            raise KernelError(f"{name}: {('', 'bad access', 'divergent barrier')[outcome]}")

    def _allow(self, number, starts):
        host, image = compilers.host(), self._image
        host.allow(starts["arena"], len(image.preset))
        for each in (each for job in image.launches[number].jobs for each in job.tiles):
            for matrix in (*(read.source for read in each.reads), *each.results):
                if matrix in image.addresses:
                    block, offset = image.addresses[matrix]
                    host.allow(starts[block] + offset, size_of(matrix))
                    if matrix in each.results and block == "arena":
                        ctypes.memset(starts[block] + offset, card.GARBAGE, size_of(matrix))
