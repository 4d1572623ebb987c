"""Data-parallel training on MPI, behind `Model.fit(comm=...)`. It needs the `mpi` extra."""
