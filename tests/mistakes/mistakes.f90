! Makes one of each mistake on two ranks if WRONG is set, and is otherwise legal. The report must name each marked line.
program mistakes
    use omp_lib
    implicit none
    include 'mpif.h'
    integer :: rank, other, error, provided, requests(2), win, copy, length, expected, shift, blocks
    integer, asynchronous :: sent(4), got(8), memory(4)
    integer(MPI_ADDRESS_KIND), parameter :: bytes = 16
    integer(MPI_ADDRESS_KIND) :: place
    logical :: wrong

    call get_environment_variable('WRONG', length=length)
    wrong = length > 0
    call MPI_Init_thread(merge(MPI_THREAD_FUNNELED, MPI_THREAD_SERIALIZED, wrong), provided, error) ! named
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    other = 1 - rank
    expected = merge(MPI_REAL, MPI_INTEGER, wrong)
    shift = merge(0, 1, wrong)
    sent = 0

    if (rank == 0) call MPI_Send(sent, 2, MPI_INTEGER, 1, 0, MPI_COMM_WORLD, error) ! named
    if (rank == 1) call MPI_Recv(got, 4, expected, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error) ! named
    if (rank == 0) call MPI_Bcast(sent, 2, MPI_INTEGER, 0, MPI_COMM_WORLD, error) ! named
    if (rank == 1) call MPI_Bcast(got, 2, expected, 0, MPI_COMM_WORLD, error) ! named

    call MPI_Irecv(got(1), 2, MPI_INTEGER, other, 1, MPI_COMM_WORLD, requests(1), error) ! named
    call MPI_Irecv(got(2 + shift), 2, MPI_INTEGER, other, 1, MPI_COMM_WORLD, requests(2), error) ! named
    call MPI_Send(sent, 2, MPI_INTEGER, other, 1, MPI_COMM_WORLD, error)
    call MPI_Send(sent, 2, MPI_INTEGER, other, 1, MPI_COMM_WORLD, error)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)

    call MPI_Type_vector(2, 2, 1 + shift, MPI_INTEGER, blocks, error) ! named
    call MPI_Type_commit(blocks, error)
    call MPI_Isend(sent, 2, MPI_INTEGER, other, 2, MPI_COMM_WORLD, requests(1), error) ! named
    sent(2 + shift) = 7
    call MPI_Recv(got, 1, blocks, other, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error) ! named
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE, error) ! named

    if (rank == 1 .and. .not. wrong) call MPI_Irecv(got, 1, MPI_INTEGER, 0, 3, MPI_COMM_WORLD, requests(1), error)
    call MPI_Barrier(MPI_COMM_WORLD, error)
    if (rank == 0) call MPI_Irsend(sent, 1, MPI_INTEGER, 1, 3, MPI_COMM_WORLD, requests(1), error) ! named
    call MPI_Barrier(MPI_COMM_WORLD, error)
    if (rank == 1 .and. wrong) call MPI_Irecv(got, 1, MPI_INTEGER, 0, 3, MPI_COMM_WORLD, requests(1), error) ! named
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE, error)

    place = rank * shift
    call MPI_Win_create(memory, bytes, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win, error)
    call MPI_Win_fence(merge(MPI_MODE_NOPUT, 0, wrong), win, error) ! named
    call MPI_Put(sent, 1, MPI_INTEGER, 0, place, 1, expected, win, error) ! named
    call MPI_Win_fence(0, win, error)
    call MPI_Win_free(win, error)

    !$omp parallel num_threads(2)
    if (omp_get_thread_num() == 1) call MPI_Comm_size(MPI_COMM_WORLD, length, error) ! named
    !$omp end parallel

    call MPI_Irecv(got(7), 1, MPI_INTEGER, other, 4, MPI_COMM_WORLD, requests(1), error) ! named
    requests(2) = merge(MPI_REQUEST_NULL, requests(1), wrong)
    call MPI_Irecv(got(8), 1, MPI_INTEGER, other, 4, MPI_COMM_WORLD, requests(1), error) ! named
    call MPI_Send(sent, 1, MPI_INTEGER, other, 4, MPI_COMM_WORLD, error)
    call MPI_Send(sent, 1, MPI_INTEGER, other, 4, MPI_COMM_WORLD, error)
    if (wrong) call MPI_Request_free(requests(1), error) ! named
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)

    call MPI_Comm_dup(MPI_COMM_WORLD, copy, error) ! named
    if (.not. wrong) call MPI_Comm_free(copy, error)
    if (.not. wrong) call MPI_Type_free(blocks, error)
    call MPI_Finalize(error)
end program
