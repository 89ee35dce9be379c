subroutine between_languages
  interface
    subroutine send_from_c(comm, datatype, request, reversed) bind(C)
      import
      HANDLE(MPI_Comm) :: comm, reversed
      HANDLE(MPI_Datatype) :: datatype
      HANDLE(MPI_Request) :: request
    end subroutine
    integer(c_int) function tag_in_c(status) bind(C)
      import
      A_STATUS :: status
    end function
    integer(c_int) function are_ignored_in_c(one, several) bind(C)
      import
      A_STATUS :: one
      STATUSES(1) :: several
    end function
    integer(c_intptr_t) function swap_attribute_in_c(key, address) bind(C)
      import
      integer(c_int) :: key
      integer(c_intptr_t) :: address
    end function
  end interface
  HANDLE(MPI_Comm) :: copy, reversed
  HANDLE(MPI_Datatype) :: pair
  HANDLE(MPI_Request) :: request
  A_STATUS :: status
  ADDRESS :: address, value
  integer :: got(2), other_rank, key
  logical :: found

  call MPI_Comm_dup(WORLD, copy, e)
  call MPI_Type_contiguous(2, MPI_INTEGER, pair, e)
  call MPI_Type_commit(pair, e)
  call send_from_c(copy, pair, request, reversed)
  call MPI_Recv(got, 2, MPI_INTEGER, rank, MPI_ANY_TAG, copy, status, e)
  call MPI_Wait(request, MPI_STATUS_IGNORE, e)
  call MPI_Comm_rank(reversed, other_rank, e)
  CHECK(all(got == [11, 12]) .and. other_rank == ranks - 1 - rank)
  CHECK(tag_in_c(status) == 13)
  CHECK(are_ignored_in_c(MPI_STATUS_IGNORE, MPI_STATUSES_IGNORE) == 1)

  value = 2_MPI_ADDRESS_KIND**33
  call MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, key, value, e)
  call MPI_Comm_set_attr(WORLD, key, value, e)
  CHECK(swap_attribute_in_c(key, address) == value)
  call MPI_Comm_get_attr(WORLD, key, value, found, e)
  CHECK(found .and. value == address)
end subroutine

subroutine profiling
  interface
    subroutine calls_seen_in_c(scans, ranks) bind(C)
      import
      integer(c_int) :: scans, ranks
    end subroutine
  end interface
  integer :: total, scans, sizes, sizes_before

  call calls_seen_in_c(scans, sizes_before)
  call MPI_Scan(1, total, 1, MPI_INTEGER, MPI_SUM, WORLD, e)
  call PMPI_Scan(1, total, 1, MPI_INTEGER, MPI_SUM, WORLD, e)
  ! Converting the arguments of MPI_Alltoallw needs the communicator's size.
  call arrays_of_datatypes
  call calls_seen_in_c(scans, sizes)
  CHECK(total == rank + 1 .and. scans == 1 .and. sizes == sizes_before)
end subroutine
