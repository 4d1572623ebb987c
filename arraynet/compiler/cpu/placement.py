"""Gives every matrix of a program its address."""

from collections import Counter, defaultdict

from arraynet.arrays import Array
from arraynet.compiler import memory
from arraynet.compiler.cpu.calls import ARENA, STATE_BLOCK, Context
from arraynet.compiler.cpu.exchanges import keep_in_panels
from arraynet.compiler.cpu.layout import ITEMSIZES, LINE, Layout, address_of, allocate
from arraynet.compiler.cpu.sharing import tile_size
from arraynet.compiler.matrices import Matrix
from arraynet.compiler.scheduling import Group, Stage


class Arena:
    """A program's memory: control words, numbers and bindings, and then temporary matrices."""

    def __init__(self, stages: list[Stage], context: Context, state: dict[str, int]) -> None:
        self._context, self.size = context, LINE
        self.addresses: dict[Matrix, int] = {}
        self.constants: list[Array] = []
        groups = [group for stage in stages for group in stage]
        passes = [each for group in groups for each in group.axes]
        for each in passes:
            for matrix in (*(read.source for read in each.reads), *each.results):
                if matrix not in self.addresses:
                    self._place_lasting(matrix, state)
        self.header_size = self.size
        self.stand_ins, exchanged = keep_in_panels(passes, context, self.reserve)
        self.addresses |= exchanged
        self._place_temporaries(stages)
        self._private = {id(group): self._place_private(group) for group in groups}

    def reserve(self, size: int) -> int:
        self.size += size
        return ARENA + self.size - size

    def reserve_scratch(self) -> int:
        """Room for one thread's private matrices."""
        return self.reserve(LINE + max((each.size for each in self._private.values()), default=0))

    def enter_tile(self, group: Group, start: int, scratch: int) -> None:
        """Point the group's private matrices at a scratch, for the tile that begins at `start`."""
        for matrix, axis in group.private.items():
            panel_bytes = self._context.layouts[matrix].panel_bytes
            stride = LINE if axis == "rows" else panel_bytes * ITEMSIZES[matrix.dtype] // LINE
            offset = self._private[id(group)].offsets[matrix]
            self.addresses[matrix] = scratch + offset - start * stride

    def _place_lasting(self, matrix: Matrix, state: dict[str, int]) -> None:
        if matrix.op == "state":
            self.addresses[matrix] = STATE_BLOCK + state[matrix.attr]
        elif matrix.op == "number":
            self.addresses[matrix] = self.reserve(LINE)
        elif matrix.op == "table":
            layout = self._context.layout(matrix)
            self.constants.append(block := allocate(layout.size()))
            layout.write(layout.panels(block), matrix.attr)
            self.addresses[matrix] = address_of(block)
        elif matrix.op in ("feed", "drain") and matrix not in self._context.bindings:
            self._context.bindings[matrix] = self.reserve(LINE)

    def _place_temporaries(self, stages: list[Stage]) -> None:
        """Only matrices of one shape and cut share space, so that a line stays with one core."""
        pools: dict[object, Counter[Matrix]] = defaultdict(Counter)
        for group in (group for stage in stages for group in stage):
            for each, axis in group.axes.items():
                for matrix in each.results:
                    elsewhere = matrix in group.private or matrix in self.addresses
                    if not elsewhere and matrix.op != "drain":
                        size = self._context.layout(matrix).size()
                        pools[size, matrix.shape[0], axis][matrix] = size
        moments = [[each for group in stage for each in group.axes] for stage in stages]
        for sizes in pools.values():
            offsets, size = memory.place(moments, sizes.__getitem__)
            start = self.reserve(size)
            self.addresses |= {matrix: start + offset for matrix, offset in offsets.items()}

    def _place_private(self, group: Group) -> memory.Placement:
        tile, sizes = tile_size(group, self._context.target), Counter[Matrix]()
        for matrix, axis in group.private.items():
            layout = Layout.of(matrix.shape, matrix.dtype, tile if axis == "rows" else None)
            self._context.layouts[matrix] = layout
            sizes[matrix] = layout.size(tile if axis == "columns" else None)
        return memory.place(([each] for each in group.axes), sizes.__getitem__)
