! Sums on two ranks, with default kinds that a flag may have widened. Define HEADER, MODULE or F08, and ARGUMENT as the
! type of MPI's integer arguments. The command line names a mistake to make.
program kinds
#if defined(F08)
  use mpi_f08
#elif defined(MODULE)
  use mpi
#endif
  implicit none
#ifdef HEADER
  include 'mpif.h'
#endif
  ARGUMENT :: e, ranks
  integer(MPI_INTEGER_KIND) :: bytes, code
  integer(MPI_INTEGER_KIND), parameter :: two = 2
  integer :: whole(2) = [1, 2]
  real :: usual(2) = [1, 2]
  real(kind=4) :: narrow(2) = [1, 2]
  real(kind=8) :: wide(2, 2) = reshape([1, 2, 3, 4], [2, 2])
  character(len=10) :: mistake

  call get_command_argument(1, mistake)
  call MPI_Init(e)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, e)
  if (mistake == 'integer') call MPI_Allreduce(MPI_IN_PLACE, whole, two, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, e)
  if (mistake == 'real') call MPI_Allreduce(MPI_IN_PLACE, usual, two, MPI_REAL, MPI_SUM, MPI_COMM_WORLD, e)
  call MPI_Allreduce(MPI_IN_PLACE, narrow, two, MPI_REAL, MPI_SUM, MPI_COMM_WORLD, e)
  call MPI_Allreduce(MPI_IN_PLACE, wide(2, :), two, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, e)
  call MPI_Sizeof(wide, bytes, code)
  call MPI_Finalize(e)
  if (ranks /= 2 .or. bytes /= 8 .or. any(narrow /= [2, 4]) .or. any([wide] /= [1, 4, 3, 8])) error stop 'wrong'
  print '(a)', 'passed'
end program
