program sum
    use mpi_f08
    implicit none
    character(MPI_MAX_LIBRARY_VERSION_STRING) :: library
    integer :: length, ranks
    call MPI_Init()
    call MPI_Get_library_version(library, length)
    call MPI_Allreduce(1, ranks, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
    print '(i0, 2a)', ranks, ' ranks on ', library(:5)
    call MPI_Finalize()
end program
