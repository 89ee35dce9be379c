subroutine statuses_and_indices
  integer, asynchronous :: got(3)
  integer :: count, index, indices(3)
  logical :: done
  HANDLE(MPI_Request) :: requests(3)
  A_STATUS :: status
  STATUSES(3) :: statuses

  call MPI_Sendrecv([rank, 7], 2, MPI_INTEGER, right, 5, got, 3, MPI_INTEGER, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, status, e)
  call MPI_Get_count(status, MPI_INTEGER, count, e)
  CHECK(all(got(:2) == [left, 7]) .and. count == 2)
  CHECK(FIELD(status, MPI_SOURCE) == left .and. FIELD(status, MPI_TAG) == 5)
  call MPI_Barrier(WORLD, e)

  requests = MPI_REQUEST_NULL
  call MPI_Waitany(3, requests, index, status, e)
  CHECK(index == MPI_UNDEFINED)
  call MPI_Irecv(got(1), 1, MPI_INTEGER, left, 1, WORLD, requests(2), e)
  call MPI_Send(10, 1, MPI_INTEGER, right, 1, WORLD, e)
  call MPI_Waitany(3, requests, index, MPI_STATUS_IGNORE, e)
  CHECK(index == 2 .and. requests(2) == MPI_REQUEST_NULL .and. got(1) == 10)

  call MPI_Irecv(got(3), 1, MPI_INTEGER, left, 2, WORLD, requests(3), e)
  call MPI_Send(20, 1, MPI_INTEGER, right, 2, WORLD, e)
  call MPI_Waitsome(3, requests, count, indices, statuses, e)
  CHECK(count == 1 .and. indices(1) == 3 .and. FIELD_AT(statuses, 1, MPI_TAG) == 2 .and. got(3) == 20)

  call MPI_Send_init(rank, 1, MPI_INTEGER, right, 3, WORLD, requests(1), e)
  call MPI_Recv_init(got(2), 1, MPI_INTEGER, left, 3, WORLD, requests(2), e)
  call MPI_Startall(2, requests, e)
  call MPI_Waitall(3, requests, statuses, e)
  CHECK(FIELD_AT(statuses, 2, MPI_SOURCE) == left .and. got(2) == left .and. requests(1) /= MPI_REQUEST_NULL)
  call MPI_Request_free(requests(1), e)
  call MPI_Request_free(requests(2), e)
  call MPI_Testall(3, requests, done, MPI_STATUSES_IGNORE, e)
  CHECK(done .and. all(VALUE_OF(requests) == VALUE_OF(MPI_REQUEST_NULL)))
  ! Nothing was stored in the sentinels.
  CHECK(FIELD(MPI_STATUS_IGNORE, MPI_TAG) == 0 .and. FIELD_AT(MPI_STATUSES_IGNORE, 1, MPI_TAG) == 0)
end subroutine

subroutine sentinels
  integer, volatile :: number
  double precision, volatile :: fraction
  double precision :: began
  ADDRESS :: places(2)
  HANDLE(MPI_Datatype) :: both
  logical :: everyone

  began = MPI_Wtime()
  number = rank + 1
  call MPI_Allreduce(MPI_IN_PLACE, number, 1, MPI_INTEGER, MPI_SUM, WORLD, e)
  CHECK(number == ranks * (ranks + 1) / 2)
  call MPI_Allreduce(rank /= 1, everyone, 1, MPI_LOGICAL, MPI_LAND, WORLD, e)
  CHECK(.not. everyone)

  number = rank + 40
  fraction = rank + 0.5d0
  call MPI_Get_address(number, places(1), e)
  call MPI_Get_address(fraction, places(2), e)
  CHECK(MPI_Aint_add(places(1), MPI_Aint_diff(places(2), places(1))) == places(2))
  call MPI_Type_create_struct(2, [1, 1], places, [MPI_INTEGER, MPI_DOUBLE_PRECISION], both, e)
  call MPI_Type_commit(both, e)
  call MPI_Bcast(MPI_BOTTOM, 1, both, 1, WORLD, e)
  CHECK(number == 41 .and. fraction == 1.5d0)
  call MPI_Type_free(both, e)
  CHECK(both == MPI_DATATYPE_NULL)
  CHECK(MPI_Wtime() >= began .and. MPI_Wtick() > 0 .and. MPI_Wtick() < 1)
end subroutine

subroutine arrays_of_datatypes
  HANDLE(MPI_Datatype) :: types(ranks), parts(3), pair
  integer :: given(ranks), got(ranks), ones(ranks), places(ranks), integers(3), peer
  ADDRESS :: addresses(2)

  types = MPI_INTEGER
  ones = 1
  places = [(4 * peer, peer = 0, ranks - 1)]
  given = 100 * rank + places
  call MPI_Alltoallw(given, ones, places, types, got, ones, places, types, WORLD, e)
  CHECK(all(got == 25 * places + 4 * rank))
  call MPI_Alltoallw(MPI_IN_PLACE, ones, places, parts(:0), got, ones, places, types, WORLD, e)
  CHECK(all(got == given))

  addresses = [0, 8]
  call MPI_Type_create_struct(2, [1, 2], addresses, [MPI_REAL, MPI_LOGICAL], pair, e)
  parts = MPI_BYTE
  call MPI_Type_get_contents(pair, 3, 2, 3, integers, addresses, parts, e)
  CHECK(all(integers == [2, 1, 2]) .and. parts(1) == MPI_REAL .and. parts(2) == MPI_LOGICAL .and. parts(3) == MPI_BYTE)
  call MPI_Type_free(pair, e)
end subroutine

subroutine topologies
  HANDLE(MPI_Comm) :: grid, graph
  HANDLE(MPI_Group) :: everyone, even
  integer :: dims(2), coords(2), got(1), in, out
  logical :: periods(2), weighted
  ADDRESS :: zero(1)

  call MPI_Cart_create(WORLD, 2, [ranks, 1], [.true., .false.], .false., grid, e)
  call MPI_Cart_get(grid, 2, dims, periods, coords, e)
  CHECK(all(periods .eqv. [.true., .false.]) .and. all(coords == [rank, 0]))
  call MPI_Comm_free(grid, e)

  call MPI_Dist_graph_create_adjacent(WORLD, 1, [left], MPI_UNWEIGHTED, 1, [right], MPI_UNWEIGHTED, MPI_INFO_NULL, .false., graph, e)
  call MPI_Dist_graph_neighbors_count(graph, in, out, weighted, e)
  CHECK(in == 1 .and. out == 1 .and. .not. weighted)
  zero = 0
  call MPI_Neighbor_alltoallw(rank, [1], zero, [MPI_INTEGER], got, [1], zero, [MPI_INTEGER], graph, e)
  CHECK(got(1) == left)
  call MPI_Comm_free(graph, e)
  call MPI_Dist_graph_create_adjacent(WORLD, 0, got, MPI_WEIGHTS_EMPTY, 0, got, MPI_WEIGHTS_EMPTY, MPI_INFO_NULL, .false., graph, e)
  call MPI_Dist_graph_neighbors_count(graph, in, out, weighted, e)
  CHECK(in == 0 .and. weighted)
  call MPI_Comm_free(graph, e)

  call MPI_Comm_group(WORLD, everyone, e)
  call MPI_Group_range_incl(everyone, 1, reshape([0, ranks - 1, 2], [3, 1]), even, e)
  call MPI_Group_size(even, out, e)
  CHECK(out == (ranks + 1) / 2)
end subroutine

subroutine windows
  HANDLE(MPI_Win) :: win
  type(c_ptr) :: base
  integer, pointer, asynchronous :: memory(:)
  ADDRESS :: value
  logical :: found

  call MPI_Win_allocate(8_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, WORLD, base, win, e)
  call c_f_pointer(base, memory, [2])
  call MPI_Win_fence(0, win, e)
  call MPI_Put(rank, 1, MPI_INTEGER, right, 1_MPI_ADDRESS_KIND, 1, MPI_INTEGER, win, e)
  call MPI_Win_fence(0, win, e)
  CHECK(memory(2) == left)
  call MPI_Win_get_attr(win, MPI_WIN_BASE, value, found, e)
  CHECK(found .and. value == transfer(base, value))
  call MPI_Win_get_attr(win, MPI_WIN_SIZE, value, found, e)
  CHECK(value == 8)
  call MPI_Win_get_attr(win, MPI_WIN_DISP_UNIT, value, found, e)
  CHECK(value == 4)
  call MPI_Win_free(win, e)
end subroutine
