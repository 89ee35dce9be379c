"""stuck.py LIBRARY HOW: waits for ever, or crashes, with the GIL released as under mpi4py."""

import ctypes
import sys
import threading

WORLD, BYTE = ctypes.c_void_p(0x101), ctypes.c_void_p(0x247)
THREAD_MULTIPLE = 4096


def receive(mpi: ctypes.CDLL) -> None:
    mpi.MPI_Recv(None, 0, BYTE, 0, 0, WORLD, None)  # hang


def main() -> None:
    mpi = ctypes.CDLL(sys.argv[1])
    mpi.MPI_Init_thread(None, None, THREAD_MULTIPLE, ctypes.byref(ctypes.c_int()))
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    if sys.argv[2] == "crash":
        ctypes.memset(8, 0, 1)  # crash
    list(map(receive, [mpi]))


main()
