"""Orders passes into groups that run part by part, and stages that need a barrier between them."""

import itertools
from collections import defaultdict
from typing import NamedTuple, TypeAlias

from arraynet.compiler.cutting import product_cuts
from arraynet.compiler.matrices import Axis, Matrix
from arraynet.compiler.passes import Pass

Split: TypeAlias = dict[Pass, Axis]
"""Passes in order, each with the axis along which it is cut."""


class Group(NamedTuple):
    """Passes that are cut alike: part `i` of each needs only part `i` of the earlier ones.

    One thread, or one block of a GPU, can take a part through all of them while it is in cache.
    """

    axes: Split
    private: dict[Matrix, Axis]
    """The results that nothing outside the group reads, with the axis along which they are cut."""

    @property
    def extent(self) -> int:
        return next(iter(self.axes)).extent(self.axis)

    @property
    def axis(self) -> Axis:
        """That of the first pass."""
        return next(iter(self.axes.values()))


Stage: TypeAlias = list[Group]
"""Groups that do not depend on each other."""


def schedule(passes: list[Pass]) -> list[Stage]:
    """State is assigned in the last stage, and only there."""
    return _Scheduler(passes).stages()


class _Cluster:
    """A group in the making, with the ways in which it can still be cut."""

    def __init__(self, options: list[Split], stage: int = 0) -> None:
        self.options, self.stage = options, stage

    @property
    def passes(self) -> list[Pass]:
        return list(self.options[0])


class _Scheduler:
    def __init__(self, passes: list[Pass]) -> None:
        self._passes = passes
        self._order = {each: i for i, each in enumerate(passes)}
        self._makers = {m: each for each in passes for m in each.results if m.op != "state"}
        self._assigned = {m for each in passes for m in each.results if m.op == "state"}
        self._readers: dict[Matrix, list[Pass]] = defaultdict(list)
        for each in passes:
            for read in each.reads:
                self._readers[read.source].append(each)

    def stages(self) -> list[Stage]:
        homes: dict[Pass, _Cluster] = {}
        last: list[_Cluster] = []
        for unit in self._units():
            if unit.passes[-1].assigns:
                last.append(unit)
                continue
            needed = dict.fromkeys(homes[m] for m in self._inputs(unit.passes) if m in homes)
            unit.stage = max((cluster.stage for cluster in needed), default=0)
            options = unit.options
            for cluster in needed:
                if cluster.stage == unit.stage:
                    options = self._joined(cluster.options, options)
            unit = (
                _Cluster(options, unit.stage) if options else _Cluster(unit.options, unit.stage + 1)
            )
            homes.update(dict.fromkeys(unit.passes, unit))
        stages = defaultdict(list)
        for cluster in dict.fromkeys(homes.values()):
            stages[cluster.stage].append(cluster)
        ordered = [stages[i] for i in sorted(stages)] + [last] * bool(last)
        return [[self._settled(cluster) for cluster in stage] for stage in ordered]

    def _inputs(self, passes: list[Pass]) -> list[Pass]:
        sources = (read.source for each in passes for read in each.reads)
        return [self._makers[source] for source in sources if source in self._makers]

    def _units(self) -> list[_Cluster]:
        """Each pass by itself, but a product, feed or move waits for its first reader."""
        units: dict[Pass, _Cluster] = {}
        cuts = product_cuts(self._passes)
        for each in self._passes:
            axes = [cuts[each]] if each in cuts else each.splits()
            options: list[Split] = [{each: axis} for axis in axes]
            for maker in dict.fromkeys(self._inputs([each])):
                if self._may_wait(units.get(maker), each) and (
                    joined := self._joined(units[maker].options, options)
                ):
                    options = joined
                    del units[maker]
            units[each] = _Cluster(options)
        return list(units.values())

    def _may_wait(self, unit: _Cluster | None, reader: Pass) -> bool:
        if unit is None or unit.passes[-1].kind not in ("product", "feed", "move"):
            return False
        members = [*unit.passes, reader]
        readers = {r for each in unit.passes for m in each.results for r in self._readers[m]}
        if not reader.assigns:
            return all(r in members or self._order[r] > self._order[reader] for r in readers)
        # In the last stage, state is being overwritten, and it is too late for a feed to fail.
        reads_state = any(r.source in self._assigned for each in unit.passes for r in each.reads)
        feeds = any(each.kind == "feed" for each in unit.passes)
        return readers <= set(members) and not reads_state and not feeds

    def _joined(self, earlier: list[Split], later: list[Split]) -> list[Split]:
        """The ways to cut both so that no part needs another."""
        pairs = itertools.product(earlier, later)
        return [first | second for first, second in pairs if self._aligned(first, second)]

    def _aligned(self, earlier: Split, later: Split) -> bool:
        for each, axis in later.items():
            for position, read in enumerate(each.reads):
                maker = self._makers.get(read.source)
                if maker is not None and maker in earlier:
                    made = maker.result_axis(read.source, earlier[maker])
                    if made is None or made != each.source_axis(position, axis):
                        return False
        return True

    def _settled(self, cluster: _Cluster) -> Group:
        # Each part of a product reads the whole of one operand, so that should be the smaller.
        main = max(cluster.passes, key=lambda each: each.work)
        best = "rows" if main.domain[0] > main.domain[1] else "columns"
        split = max(cluster.options, key=lambda option: option[main] == best)
        axes = {each: split[each] for each in sorted(split, key=self._order.__getitem__)}
        private = {}
        for each, axis in axes.items():
            for result in each.results:
                inside = all(reader in axes for reader in self._readers[result])
                cut = each.result_axis(result, axis)
                if cut and inside and result.op not in ("state", "drain"):
                    private[result] = cut
        return Group(axes, private)
