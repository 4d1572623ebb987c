"""From the shared plan to kernel launches.

A small group stays whole: a block takes each part through all its passes. The plan's groups are
cut along one axis only, so a large one would leave most of a card idle, and is broken up where
that saves more than the extra launch costs. Whatever is ready at the same time shares a launch.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from arraynet.compiler.cuda.blas import suits_cublas
from arraynet.compiler.cuda.tiling import SECTOR, Tile, Tuning, best_tile, cycles, reduces
from arraynet.compiler.matrices import Access, Axis, Matrix
from arraynet.compiler.passes import Body, Instruction, Pass
from arraynet.compiler.scheduling import Split, Stage

_FEW_PIECES = 16
_ALONE = ("scatter", "exchange")
"""A scatter's tile must fit in shared memory, and an exchange is finished by the host."""
_BEFORE_THE_LAST = ("feed", "gather", "drain")
"""These may report a fault or read the step's number. The last launch relies on both staying."""


@dataclass(eq=False)
class Job:
    """Passes of which block `i` needs only what block `i` made in the earlier ones."""

    tiles: dict[Pass, Tile]
    cycles: float

    @property
    def blocks(self) -> int:
        first, tile = next(iter(self.tiles.items()))
        return tile.blocks(first)


class Launch(NamedTuple):
    """Work that may all run at once: one kernel's jobs, and products for cuBLAS."""

    jobs: list[Job]
    products: list[Pass]

    @property
    def passes(self) -> list[Pass]:
        return [each for job in self.jobs for each in job.tiles] + self.products

    def add(self, work: Job | Pass) -> None:
        if isinstance(work, Job):
            self.jobs.append(work)
        else:
            self.products.append(work)


def launches(stages: list[Stage], tuning: Tuning) -> list[Launch]:
    """The last one assigns all the state and ends the step, so it neither feeds nor drains."""
    ordered: dict[int, Launch] = defaultdict(lambda: Launch([], []))
    last = Launch([], [])
    makers: dict[Matrix, tuple[int, Job | Pass]] = {}
    for work in (work for split in _splits(stages) for work in _divided(split, tuning)):
        passes = list(work.tiles) if isinstance(work, Job) else [work]
        if isinstance(work, Job) and any(each.assigns for each in passes):
            last.jobs.append(work)
            continue
        needed = {makers[r.source] for each in passes for r in each.reads if r.source in makers}
        time = max((made for made, _ in needed), default=-1)
        latest = [maker for made, maker in needed if made == time]
        if len(latest) == 1 and _carries_on(latest[0], work, tuning):
            work = latest[0]
        else:
            time += 1
            ordered[time].add(work)
        makers |= {result: (time, work) for each in passes for result in each.results}
    assert _is_independent(last, ordered.values()), "the plan reads what its last stage writes"
    return [*(ordered[time] for time in sorted(ordered)), last]


def _is_independent(last: Launch, earlier: Iterable[Launch]) -> bool:
    """Whether the jobs of the last launch may run in any order, and after all the others."""
    owners = {result: job for job in last.jobs for each in job.tiles for result in each.results}
    reads = (read for launch in earlier for each in launch.passes for read in each.reads)
    return all(read.source.op == "state" or read.source not in owners for read in reads) and all(
        owners.get(read.source, job) is job
        for job in last.jobs
        for each in job.tiles
        for read in each.reads
    )


def _carries_on(earlier: Job | Pass, later: Job | Pass, tuning: Tuning) -> bool:
    """Give `later` to the one block of `earlier`, if that is quicker than a launch. Say whether."""
    if not (isinstance(earlier, Job) and isinstance(later, Job) and earlier.blocks == 1):
        return False
    tiles = earlier.tiles | later.tiles
    if any(tile.pieces > 1 or each.kind in _ALONE for each, tile in tiles.items()):
        return False
    whole = _job({each: Tile(*each.domain) for each in later.tiles}, tuning)
    if whole.cycles > later.cycles + tuning.launch_cycles / 2:
        return False
    earlier.tiles |= whole.tiles
    earlier.cycles += whole.cycles
    return True


def _job(tiles: dict[Pass, Tile], tuning: Tuning) -> Job:
    return Job(tiles, sum(cycles(each, tile, tuning) for each, tile in tiles.items()))


def _splits(stages: list[Stage]) -> list[Split]:
    """The groups, without the transposed copies that only products read: they can do without."""
    splits = [group.axes for stage in stages for group in stage]
    skipped = {
        each.results[0]: each.reads[0]
        for split in splits
        for each in split
        if each.kind == "move" and each.reads[0].transposes and each.results[0].shape == each.domain
    }
    for split in splits:
        assigns = any(each.assigns for each in split)
        for each in split:
            for position, read in enumerate(each.reads):
                original = skipped.get(read.source)
                # State is overwritten in the last launch, so a copy of it must stay a copy there.
                too_late = assigns and original is not None and original.source.op == "state"
                if too_late or (each.kind, position) != ("product", 1):
                    skipped.pop(read.source, None)
    return [
        {
            replace(each, reads=[skipped.get(read.source, read) for read in each.reads]): axis
            for each, axis in split.items()
            if each.results[0] not in skipped
        }
        for split in splits
    ]


def _divided(split: Split, tuning: Tuning) -> Iterator[Job | Pass]:
    """A group as jobs, and as products that go to cuBLAS."""
    run: Split = {}
    for each, axis in split.items():
        tile, by_cublas = best_tile(each, tuning), suits_cublas(each, tuning)
        if not (by_cublas or tile.pieces > 1 or each.kind in _ALONE):
            if run and not _worth_joining(run, each, axis, tuning):
                yield _best_job(run, tuning)
                run = {}
            run[each] = axis
            continue
        if run:
            yield _best_job(run, tuning)
            run = {}
        if by_cublas:
            yield each
        elif tile.pieces == 1:
            yield _job({each: tile}, tuning)
        else:
            partial, finish = _in_pieces(each, tile.pieces)
            yield _job({partial: tile}, tuning)
            keeps_columns = axis == "columns" and finish.domain[1] == each.domain[1]
            if keeps_columns or finish.group is None:
                run = {finish: axis}
            else:
                yield _best_job({finish: "columns"}, tuning)
    if run:
        yield _best_job(run, tuning)


def _worth_joining(earlier: Split, each: Pass, axis: Axis, tuning: Tuning) -> bool:
    if any(other.extent(cut) != each.extent(axis) for other, cut in earlier.items()):
        return False
    later = {each: axis}
    kinds = {other.kind for other in earlier | later}
    if any(other.assigns for other in earlier | later) and kinds.intersection(_BEFORE_THE_LAST):
        return False
    first, second, both = (_best_job(run, tuning) for run in (earlier, later, earlier | later))
    return both.cycles <= first.cycles + second.cycles + tuning.launch_cycles


def _best_job(run: Split, tuning: Tuning) -> Job:
    passes = list(run)
    options = [{each: _part(each, run[each], size) for each in run} for size in _part_sizes(run)]
    if len(passes) == 1 or _follows_by_element(passes):
        # It wins a tie, since its rows are long runs of memory.
        options.insert(0, dict.fromkeys(run, best_tile(passes[0], tuning, whole_sums=True)))
    return min((_job(tiles, tuning) for tiles in options), key=lambda job: job.cycles)


def _part(each: Pass, axis: Axis, size: int) -> Tile:
    rows, columns = each.domain
    return Tile(size, columns) if axis == "rows" else Tile(rows, size)


def _part_sizes(run: Split) -> list[int]:
    """Largest first, since of two equally quick choices the one with fewer blocks is better."""
    first, axis = next(iter(run.items()))
    extent = first.extent(axis)
    grain = math.lcm(*(each.group or 1 if a == "rows" else SECTOR for each, a in run.items()))
    smaller = (grain << power for power in reversed(range(extent.bit_length())))
    return [extent, *(size for size in smaller if size < extent)]


def _follows_by_element(passes: list[Pass]) -> bool:
    """Whether each element of the later passes needs only the same element of the earlier ones."""
    made = {result for each in passes for result in each.results}
    return all(
        each.domain == passes[0].domain
        and not reduces(each)
        and (each is passes[0] or each.kind in ("loop", "drain"))
        and all(read.plain for read in each.reads if read.source in made)
        for each in passes
    )


def _in_pieces(each: Pass, pieces: int) -> tuple[Pass, Pass]:
    """The pass, giving a row of partial totals for each piece, and a loop that joins those."""
    combines = [combine for _, combine in each.body.writes] or ["add"]
    joined = {m: combine for m, combine in zip(each.results, combines, strict=True) if combine}
    parts = {m: Matrix("pieces", (), (pieces, math.prod(m.shape)), m.dtype) for m in joined}
    partial = replace(each, results=[parts.get(m, m) for m in each.results])
    if each.kind == "product" and pieces <= _FEW_PIECES:
        return partial, _sum_of_rows(parts[each.results[0]], each.results[0])
    reads = [Access(part) for part in parts.values()]
    body = Body(
        tuple(Instruction("read", m.dtype, (), i) for i, m in enumerate(joined)),
        tuple(enumerate(joined.values())),
    )
    return partial, Pass("loop", reads[0].shape, reads, list(joined), body, pieces)


def _sum_of_rows(parts: Matrix, result: Matrix) -> Pass:
    """Written out term by term, it has the result's own domain, and so can start the next job."""
    (pieces, size), whole = parts.shape, Access(result)
    reads = [Access(parts, whole.rows + i * size, whole.columns) for i in range(pieces)]
    steps = [Instruction("read", result.dtype, (), 0)]
    for i in range(1, pieces):
        steps.append(Instruction("read", result.dtype, (), i))
        steps.append(Instruction("add", result.dtype, (len(steps) - 2, len(steps) - 1)))
    body = Body(tuple(steps), ((len(steps) - 1, None),))
    return Pass("loop", result.shape, reads, [result], body)


def describe(plan: list[Launch]) -> str:
    lines = []
    for number, launch in enumerate(plan):
        lines.append(f"launch {number}")
        lines += [f"  cuBLAS {each.describe()}" for each in launch.products]
        for job in launch.jobs:
            lines.append(f"  {job.blocks} blocks, about {job.cycles:.0f} cycles")
            for each, tile in job.tiles.items():
                lines.append(f"    tile {'x'.join(map(str, tile))} of {each.describe()}")
    return "\n".join(lines)
