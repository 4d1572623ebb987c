"""Data-parallel training on MPI, behind `Model.fit(comm=...)`. It needs the `mpi` extra."""

from arraynet.distributed.ranks import joined

__all__ = ["joined"]
