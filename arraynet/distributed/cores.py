"""Dividing a machine's cores among the ranks on it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction

from mpi4py import MPI
from threadpoolctl import threadpool_limits

from arraynet.compiler.cpu import team
from arraynet.distributed.job import Job


@contextmanager
def own_cores(job: Job) -> Iterator[None]:
    """Hold the compiler's threads, and those of BLAS and OpenMP, to this rank's share."""
    machine = MPI.Get_processor_name()
    cores = [(machine, core) for core in team.usable_cores()]
    token = team.core_share.set(fair_share(job.gather(cores), job.rank))
    try:
        with threadpool_limits(team.thread_limit()):
            yield
    finally:
        team.core_share.reset(token)


def fair_share(cores: Sequence[Sequence[object]], rank: int) -> int:
    """Given the cores that each rank may use. A launcher may have bound it to some already."""
    users = Counter(core for own in cores for core in own)
    return max(1, int(sum(Fraction(1, users[core]) for core in cores[rank])))
