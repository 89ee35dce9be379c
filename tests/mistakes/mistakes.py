"""Makes one of each mistake on two ranks if WRONG is set, and is otherwise legal. The report must name each marked line."""

import os
import threading
from array import array

import mpi4py

wrong = "WRONG" in os.environ
mpi4py.rc.thread_level = "funneled" if wrong else "serialized"

from mpi4py import MPI  # noqa: E402

world = MPI.COMM_WORLD
rank = world.rank
other, shift = 1 - rank, int(not wrong)
sent, got = memoryview(array("i", [0] * 4)), memoryview(array("i", [0] * 8))
expected = MPI.FLOAT if wrong else MPI.INT

if rank == 0:
    world.Send(sent[:2], 1)  # named
    world.Bcast(sent[:2])  # named
else:
    world.Recv([got, 4, expected], 0)  # named
    world.Bcast([got, 2, expected])  # named

first = world.Irecv(got[:2], other)  # named
second = world.Irecv(got[1 + shift :], other)  # named
world.Send(sent[:2], other)
world.Send(sent[:2], other)
MPI.Request.Waitall([first, second])

blocks = MPI.INT.Create_vector(2, 2, 1 + shift).Commit()  # named
request = world.Isend(sent[:2], other)  # named
sent[1 + shift] = 7
world.Recv([got, 1, blocks], other)  # named
request.Wait()  # named

if wrong == (rank == 1):
    world.Barrier()
if rank == 0:
    request = world.Irsend(sent, 1)  # named
else:
    request = world.Irecv(got, 0)  # named
if wrong == (rank == 0):
    world.Barrier()
request.Wait()

window = MPI.Win.Allocate(16, 4, comm=world)
window.Fence(MPI.MODE_NOPUT if wrong else 0)  # named
window.Put(sent[:1], 0, (rank * shift, 1, expected))  # named
window.Fence()
window.Free()

thread = threading.Thread(target=lambda: world.Get_size())  # named
thread.start()
thread.join()

request = world.Irecv(got[6:7], other)  # named
kept = MPI.Request() if wrong else MPI.Request(request)
request = world.Irecv(got[7:], other)  # named
world.Send(sent[:1], other)
world.Send(sent[:1], other)
if wrong:
    request.Free()  # named
MPI.Request.Waitall([kept, request])

copy = world.Dup()  # named
if not wrong:
    copy.Free()
    blocks.Free()
