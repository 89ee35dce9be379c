"""Each rank writes a slab of one HDF5 file, and reads its neighbour's. Prints a checksum of what they read."""

import hashlib

import h5py
import numpy
from mpi4py import MPI

world = MPI.COMM_WORLD
with h5py.File("slabs.h5", "w", driver="mpio", comm=world) as file:
    data = file.create_dataset("data", (1000, world.size), "f8")
    with data.collective:
        data[:, world.rank] = numpy.arange(1000) * (world.rank + 1)
with h5py.File("slabs.h5", "r", driver="mpio", comm=world) as file:
    slabs = world.gather(file["data"][:, (world.rank + 1) % world.size])
if slabs:
    print(hashlib.sha256(numpy.array(slabs).tobytes()).hexdigest())
