"""Summing a vector over the ranks: by MPI on the host, or by NCCL between GPUs."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from mpi4py import MPI

from arraynet.arrays import Array, Place, dtype_name, to_numpy
from arraynet.distributed.job import Job

Sum: TypeAlias = Callable[[Array, bool], Array]
"""Takes a vector, and whether to send zeros for it. In NumPy and CuPy, it sums in place."""


def transport(job: Job, place: Place, cleanup: ExitStack) -> Sum:
    if place.library == "cupy":
        from cupy.cuda import nccl

        # NCCL refuses two ranks on one GPU.
        gpus = job.gather(nccl.available and (MPI.Get_processor_name(), place.device.pci_bus_id))
        if all(gpus) and len(set(gpus)) == job.size:
            # cupyx.distributed would do this too, but for COMM_WORLD only.
            unique_id = job.broadcast(nccl.get_unique_id() if job.rank == 0 else None)
            with job.in_step():
                job.commit()
                communicator = nccl.NcclCommunicator(job.size, unique_id, job.rank)
            cleanup.callback(communicator.destroy)
            return partial(_between_gpus, communicator)
    return partial(_through_host, job.comm, place)


def _through_host(comm: MPI.Intracomm, place: Place, vector: Array, idle: bool) -> Array:
    host = np.require(to_numpy(vector), requirements="W")
    if idle:
        host.fill(0)
    comm.Allreduce(MPI.IN_PLACE, host)
    if place.library == "cupy":
        vector.set(host)
        return vector
    return place.xp.asarray(host, device=place.device)


def _between_gpus(communicator: Any, vector: Array, idle: bool) -> Array:
    from cupy.cuda import get_current_stream, nccl

    if idle:
        vector.fill(0)
    dtype = nccl.NCCL_FLOAT32 if dtype_name(vector) == "float32" else nccl.NCCL_FLOAT64
    address, stream = vector.data.ptr, get_current_stream().ptr
    communicator.allReduce(address, address, vector.size, dtype, nccl.NCCL_SUM, stream)
    return vector
