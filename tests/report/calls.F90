! Calls for the report to count. A comment that starts with "row" gives the name, count and bytes on two ranks.
program profiled
#if defined(F08)
  use mpi_f08
  implicit none
  type(MPI_Datatype) :: types(2)
#else
  implicit none
  include 'mpif.h'
  integer :: types(2)
#endif
  integer :: error, step, given(2) = 1, taken(2), counts(2) = 1, places(2) = [0, 4]
  types = MPI_INTEGER
  call MPI_Init(error)
  do step = 1, 5
    call MPI_Allreduce(given, taken, 2, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error) ! row MPI_Allreduce 10 80
  end do
  call MPI_Allreduce(given, taken, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error) ! row MPI_Allreduce 2 8
  ! Its binding asks for the communicator's size.
  call MPI_Alltoallw(given, counts, places, types, taken, counts, places, types, MPI_COMM_WORLD, error) ! row MPI_Alltoallw 2 16
  call MPI_Finalize(error)
  print '(a)', 'passed'
end program
