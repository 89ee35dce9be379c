"""Sums over the living ranks with mpi4py, and carries on when rank 0 is killed."""

import os
import signal

from mpi4py import MPI


def main() -> None:
    comm = MPI.COMM_WORLD.Dup()
    ranks, doomed = comm.size, comm.rank == 0
    sums: list[int] = []
    while len(sums) < 6:
        if doomed and len(sums) == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        total = None
        try:
            total = comm.allreduce(1)
        except MPI.Exception as error:
            assert error.Get_error_class() in (MPI.ERR_PROC_FAILED, MPI.ERR_REVOKED), error
            comm.Revoke()
        try:
            succeeded = comm.Agree(total is not None)
        except MPI.Exception as error:
            assert error.Get_error_class() == MPI.ERR_PROC_FAILED, error
            succeeded = False
        if succeeded and total is not None:
            sums.append(total)
        else:
            comm = comm.Shrink()
    assert sums == [ranks] * 3 + [ranks - 1] * 3, sums
    if comm.rank == 0:
        print("passed")


main()
