"""Calls for the report to count. A comment that starts with "row" gives the name, count and bytes on two ranks."""

from mpi4py import MPI

data = bytearray(8)
for _ in range(5):
    MPI.COMM_WORLD.Bcast(data)  # row MPI_Bcast 10 80
MPI.COMM_WORLD.Bcast(data)  # row MPI_Bcast 2 16
MPI.COMM_WORLD.Barrier()  # row MPI_Barrier 2 0
