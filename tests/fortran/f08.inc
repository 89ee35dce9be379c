#ifdef OPEN_MPI
! Its module leaves the tables of its types to the library.
subroutine polymorphic_handles
  class(*), allocatable :: held, copy, other
  integer :: size
  allocate (held, source=WORLD)
  allocate (copy, source=held)
  allocate (other, source=MPI_GROUP_EMPTY)
  CHECK(same_type_as(held, copy) .and. .not. same_type_as(held, other) .and. storage_size(copy) == 32)
  call MPI_Sizeof([(1d0, 0d0)], size)
  CHECK(size == 16)
end subroutine
#else
! Also the optional ierror, keywords and MPI_Sizeof.
subroutine large_counts
  integer(MPI_COUNT_KIND), parameter :: many = 5000000000_MPI_COUNT_KIND, two = 2
  integer(MPI_COUNT_KIND) :: size
  integer, target :: numbers(2), room(200)
  integer :: small
  type(MPI_Datatype) :: vast
  type(MPI_Status) :: status
  type(c_ptr) :: detached

  call MPI_Type_contiguous(many, MPI_INTEGER, vast)
  call MPI_Type_size(vast, size)
  call MPI_Type_size(vast, small)
  CHECK(size == 4 * many .and. small == MPI_UNDEFINED)
  call MPI_Type_free(vast)

  numbers = rank
  call MPI_Sendrecv_replace(numbers, two, MPI_INTEGER, dest=right, source=left, sendtag=0, recvtag=0, comm=WORLD, status=status)
  call MPI_Get_count(status, MPI_INTEGER, size)
  CHECK(all(numbers == left) .and. size == 2)

  call MPI_Buffer_attach(room, 800)
  call MPI_Buffer_detach(detached, small)
  CHECK(c_associated(detached, c_loc(room)) .and. small == 800)
  call MPI_Sizeof([(1d0, 0d0)], small)
  CHECK(small == 16)
end subroutine
#endif

subroutine sections_in_blocking_calls
  integer :: grid(4, 5), expected(4, 5), at
  grid = reshape([(100 * rank + at, at = 1, 20)], shape(grid))
  expected = grid
  expected(2, :) = grid(4, 5:1:-1) + 100 * (left - rank)
  call MPI_Sendrecv(grid(4, 5:1:-1), 5, MPI_INTEGER, right, 0, grid(2, :), 5, MPI_INTEGER, left, 0, WORLD, MPI_STATUS_IGNORE)
  CHECK(all(grid == expected))
  expected(3:4, ::2) = expected(3:4, ::2) - 100 * rank
  call MPI_Allreduce(MPI_IN_PLACE, grid(3:4, ::2), 6, MPI_INTEGER, MPI_MIN, WORLD)
  CHECK(all(grid == expected))
end subroutine

#ifndef BY_ADDRESS
subroutine sections_that_outlive_calls
  integer, asynchronous :: given(4, 3, 5), got(4, 3, 5)
  integer :: expected(4, 3, 5), sent(18), count, at, code
  complex, asynchronous :: pairs(4)
  type(MPI_Request) :: requests(2)

  ! Each count ends at another place in a column and a plane.
  given = reshape([(at, at = 1, 60)], shape(given))
  sent = reshape(given(4:1:-2, :, ::2), [18])
  do count = 0, 18
    got = 0
    expected = 0
    expected(2:4, 1:3:2, 3:5) = reshape(sent(:count), [3, 2, 3], pad=[0])
    call MPI_Irecv(got(2:4, 1:3:2, 3:5), count, MPI_INTEGER, left, 0, WORLD, requests(1))
    call MPI_Isend(given(4:1:-2, :, ::2), count, MPI_INTEGER, right, 0, WORLD, requests(2))
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    CHECK(all(got == expected))
  end do

  pairs = cmplx(rank + 1, rank + 2)
  call MPI_Ibcast(pairs(::2), 3, MPI_REAL, 0, WORLD, requests(1))
  call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
  CHECK(all(pairs == [cmplx(1, 2), cmplx(rank + 1, rank + 2), cmplx(1, rank + 2), cmplx(rank + 1, rank + 2)]))

  call MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN)
  call MPI_Irecv(got(1, :, 1), 4, MPI_INTEGER, left, 0, WORLD, requests(1), code)
  CHECK(class_of(code) == MPI_ERR_BUFFER)
  call MPI_Iallreduce(MPI_IN_PLACE, got(1, :, 1), 3, MPI_INTEGER, MPI_SUM, WORLD, requests(1), code)
  CHECK(class_of(code) == MPI_ERR_BUFFER)
  call MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL)
end subroutine
#endif
