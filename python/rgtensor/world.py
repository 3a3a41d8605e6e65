"""The processes of an MPI job: exchanging arrays among them, and ending them all when one fails."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from typing import Any

import numpy as np

from .host import Array

# How many processes MPICH and Open MPI have started. Other launchers set only PMIX_RANK.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
# MPI counts in 32 bits.
_MAX_MESSAGE = 1 << 30


class World:
    @classmethod
    def join(cls) -> World | None:
        """`None` for a world of one, which never loads MPI."""
        launched = max(int(os.environ.get(name, 1)) for name in _SIZE_VARIABLES)
        if launched == 1 and "PMIX_RANK" not in os.environ:
            return None
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            raise ImportError(f"this job was started by MPI, so pip install 'rgtensor[mpi]': {error}") from None
        if MPI.COMM_WORLD.size < launched:
            raise RuntimeError(f"mpiexec started {launched} processes, but mpi4py has loaded another MPI than its own")
        return cls(MPI) if MPI.COMM_WORLD.size > 1 else None

    def __init__(self, mpi: Any) -> None:
        # A communicator of its own keeps these messages apart from the script's.
        self._mpi, self._all = mpi, mpi.COMM_WORLD.Dup()
        self.rank: int = self._all.rank
        self.size: int = self._all.size
        self._process = os.getpid()
        self._begun: list[Any] = []
        if hasattr(os, "sched_getaffinity") and len(cores := os.sched_getaffinity(0)) == os.cpu_count():
            neighbours = self._all.Split_type(mpi.COMM_TYPE_SHARED).size
            os.environ.setdefault("RGTENSOR_THREADS", str(max(len(cores) // neighbours, 1)))
        self._report, sys.excepthook = sys.excepthook, self._fail
        threading.excepthook = lambda failure: self._fail(failure.exc_type, failure.exc_value, failure.exc_traceback)
        atexit.register(self._leave)

    def _fail(self, *exception: Any) -> None:
        """The other ranks would wait for this one for ever."""
        self._report(*exception)
        if os.getpid() == self._process:
            print(f"rank {self.rank} failed, which ends the job", file=sys.stderr, flush=True)
            sys.stdout.flush()
            self._all.Abort(1)

    def _leave(self) -> None:
        try:
            if os.getpid() == self._process and not self._mpi.Is_finalized():
                self.agree("exit")
        except RuntimeError as error:
            self._fail(type(error), error, None)

    def agree(self, step: str) -> None:
        """Waits for all ranks, and raises on each of them unless they have reached the same step."""
        steps = self._all.allgather(step)
        if (other := next((rank for rank, each in enumerate(steps) if each != steps[0]), None)) is not None:
            raise RuntimeError(f"the ranks disagree: rank 0 has reached {steps[0]}, and rank {other} {steps[other]}")

    def reduce(self, given: Array, out: Array, op: str) -> None:
        for start in range(0, len(given), _MAX_MESSAGE):
            part = slice(start, start + _MAX_MESSAGE)
            self._all.Allreduce(given[part], out[part], self._mpi.PROD if op == "prod" else self._mpi.SUM)

    def start_sum(self, values: Array) -> list[Any]:
        """Begins to replace the values by their sums, and lets the sums that were begun earlier go on."""
        parts = (values[start : start + _MAX_MESSAGE] for start in range(0, len(values), _MAX_MESSAGE))
        requests = [self._all.Iallreduce(self._mpi.IN_PLACE, part, self._mpi.SUM) for part in parts]
        self._begun = [request for request in (*self._begun, *requests) if not request.Test()]
        return requests

    def finish(self, requests: list[Any]) -> None:
        self._mpi.Request.Waitall(requests)

    def broadcast(self, given: Array, out: Array, root: int) -> None:
        if self.rank == root:
            out[:] = given
        for start in range(0, out.nbytes, _MAX_MESSAGE):
            self._all.Bcast(out.view(np.uint8)[start : start + _MAX_MESSAGE], root)

    def gather(self, given: Array, out: Array) -> None:
        if out.nbytes <= _MAX_MESSAGE:
            self._all.Allgather(given.view(np.uint8), out.view(np.uint8))
        else:
            for root, row in enumerate(out.reshape(self.size, -1)):
                self.broadcast(given, row, root)
