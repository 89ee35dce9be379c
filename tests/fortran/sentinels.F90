! Passes every sentinel from a plug-in, on one rank. Define HEADER, MODULE or F08, and load it with host.c.
! The host's profiler notes what reaches C, so that nothing is spawned or attached.

subroutine use_sentinels() bind(C)
#if defined(F08)
#define HANDLE(kind) type(kind)
  use mpi_f08
#elif defined(MODULE)
  use mpi
#endif
#ifndef HANDLE
#define HANDLE(kind) integer
#endif
  implicit none
#ifdef HEADER
  include 'mpif.h'
#endif
  integer(MPI_INTEGER_KIND), parameter :: zero = 0, one = 1
  integer(MPI_INTEGER_KIND) :: e, none(1)
  integer(MPI_INTEGER_KIND), save :: total
  HANDLE(MPI_Request) :: requests(1)
  HANDLE(MPI_Info) :: hints(1)
  HANDLE(MPI_Comm) :: made

  total = 5
  call MPI_Allreduce(MPI_IN_PLACE, total, one, MPI_INTEGER, MPI_SUM, MPI_COMM_SELF, e)
  if (total /= 5) error stop 'MPI_IN_PLACE was taken for data'
  call MPI_Recv(MPI_BOTTOM, zero, MPI_INTEGER, MPI_PROC_NULL, zero, MPI_COMM_SELF, MPI_STATUS_IGNORE, e)
  requests = MPI_REQUEST_NULL
  call MPI_Waitall(one, requests, MPI_STATUSES_IGNORE, e)
#ifndef BEFORE_MPI_4_1
  call MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, zero, e)
#endif
  call MPI_Dist_graph_create_adjacent(MPI_COMM_SELF, zero, none, MPI_UNWEIGHTED, zero, none, MPI_WEIGHTS_EMPTY, &
                                      MPI_INFO_NULL, .false., made, e)
  call MPI_Comm_spawn('none', MPI_ARGV_NULL, one, MPI_INFO_NULL, zero, MPI_COMM_SELF, made, MPI_ERRCODES_IGNORE, e)
  hints = MPI_INFO_NULL
  call MPI_Comm_spawn_multiple(one, ['none'], MPI_ARGVS_NULL, [one], hints, zero, MPI_COMM_SELF, made, &
                               MPI_ERRCODES_IGNORE, e)
end subroutine
