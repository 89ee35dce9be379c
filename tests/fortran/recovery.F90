! The last of three ranks dies, and the others recover. Define HEADER, MODULE or F08, and MPICH or OPEN_MPI for a build
! with their files, which have only some of the calls.

#ifdef F08
#define HANDLE(kind) type(kind)
#else
#define HANDLE(kind) integer
#endif
#define CHECK(condition) if (.not. (condition)) error stop __LINE__

program recovery
#if defined(F08)
  use mpi_f08
#ifndef MPICH
  use mpi_f08_ext
#endif
#elif defined(MODULE)
  use mpi
  use mpi_ext
#endif
  implicit none
#ifdef HEADER
  include 'mpif.h'
#ifndef MPICH
  include 'mpif-ext.h'
#endif
#endif
#ifdef MPICH
  integer, parameter :: MPIX_ERR_PROC_FAILED = 101, MPIX_ERR_REVOKED = 103
#endif
  HANDLE(MPI_Comm) :: comm, shrunk
  HANDLE(MPI_Group) :: failed
  HANDLE(MPI_Request) :: request
  integer(MPI_ADDRESS_KIND) :: is_on
  integer :: rank, count, flag, e
  logical :: found

  call MPI_Init(e)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  call MPIX_Comm_shrink(MPI_COMM_WORLD, comm, e)
  call MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN, e)
  if (rank == 2) call MPI_Abort(MPI_COMM_SELF, 1, e)

  flag = 6 - rank
#if defined(MPICH) && defined(F08)
  ! That module declares a logical, whose bits pass as they are.
  found = transfer(flag, found)
  call MPIX_Comm_agree(comm, found, e)
  flag = transfer(found, flag)
#else
  call MPIX_Comm_agree(comm, flag, e)
#endif
  CHECK(e == MPIX_ERR_PROC_FAILED .and. flag == 4)
  call MPIX_Comm_failure_ack(comm, e)
  call MPIX_Comm_failure_get_acked(comm, failed, e)
  call MPI_Group_size(failed, count, e)
  CHECK(count == 1)
  call MPIX_Comm_revoke(comm, e)
  call MPI_Send(flag, 1, MPI_INTEGER, 1 - rank, 0, comm, e)
  CHECK(e == MPIX_ERR_REVOKED)

#ifndef MPICH
  call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_FT, is_on, found, e)
  CHECK(found .and. is_on == 1)
  call MPIX_Comm_get_failed(comm, failed, e)
  call MPI_Group_size(failed, count, e)
  CHECK(count == 1)
  call MPIX_Comm_ack_failed(comm, 3, count, e)
  CHECK(count == 1)
  flag = 10 - rank
  call MPIX_Comm_iagree(comm, flag, request, e)
  call MPI_Wait(request, MPI_STATUS_IGNORE, e)
  CHECK(e == MPI_SUCCESS .and. flag == 8)
#endif
#if defined(MPICH) || defined(OPEN_MPI)
  call MPIX_Comm_shrink(comm, shrunk, e)
#else
  call MPIX_Comm_is_revoked(comm, found, e)
  CHECK(found)
  call PMPIX_Comm_ishrink(comm, shrunk, request, e)
  call MPI_Wait(request, MPI_STATUS_IGNORE, e)
#endif
  call MPI_Allreduce(1, count, 1, MPI_INTEGER, MPI_SUM, shrunk, e)
  CHECK(e == MPI_SUCCESS .and. count == 2)
  call MPI_Finalize(e)
  if (rank == 0) print '(a)', 'passed'
end program
