subroutine add_state(old, key, state, value, copy, keep, ierror)
  HANDLE(MPI_Comm) :: old
  integer :: key, ierror
  ADDRESS :: state, value, copy
  logical :: keep
  copy = value + state
  keep = old == WORLD
  ierror = MPI_SUCCESS
end subroutine

subroutine note_deletion(comm, key, value, state, ierror)
  HANDLE(MPI_Comm) :: comm
  integer :: key, ierror
  ADDRESS :: value, state
  seen_value = value - state
  ierror = MPI_SUCCESS
end subroutine

subroutine attributes
  ADDRESS, parameter :: wide = -2_MPI_ADDRESS_KIND**40, state = 3
  ADDRESS :: value
  integer :: own, copied, dropped
  logical :: found
  HANDLE(MPI_Comm) :: copy

  call MPI_Comm_create_keyval(add_state, note_deletion, own, state, e)
  call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, copied, state, e)
  call MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, dropped, state, e)
  call MPI_Comm_set_attr(WORLD, own, wide, e)
  call MPI_Comm_set_attr(WORLD, copied, wide, e)
  call MPI_Comm_set_attr(WORLD, dropped, wide, e)
  call MPI_Comm_dup(WORLD, copy, e)
  call MPI_Comm_get_attr(copy, own, value, found, e)
  CHECK(found .and. value == wide + state)
  call MPI_Comm_get_attr(copy, copied, value, found, e)
  CHECK(found .and. value == wide)
  call MPI_Comm_get_attr(copy, dropped, value, found, e)
  CHECK(.not. found)

  call MPI_Comm_delete_attr(WORLD, own, e)
  CHECK(seen_value == wide - state)
  call MPI_Comm_free_keyval(own, e)
  call MPI_Comm_free(copy, e)
  CHECK(own == MPI_KEYVAL_INVALID .and. seen_value == wide)
end subroutine

subroutine attributes_leave_nothing
  interface
    integer(c_intptr_t) function heap_in_c() bind(C)
      import
    end function
  end interface
  ADDRESS :: value, before
  integer :: key

  do value = 1, 20000
    if (value == 10000) before = heap_in_c()
    call MPI_Comm_create_keyval(add_state, note_deletion, key, value, e)
    call MPI_Comm_set_attr(WORLD, key, 3 * value, e)
    call MPI_Comm_delete_attr(WORLD, key, e)
    call MPI_Comm_free_keyval(key, e)
  end do
  CHECK(seen_value == 40000 .and. heap_in_c() - before < 100000)
end subroutine

subroutine predefined_attributes
  ADDRESS :: value
  logical :: found
  call MPI_Comm_get_attr(WORLD, MPI_TAG_UB, value, found, e)
  CHECK(found .and. value >= 32767 .and. value <= huge(0))
  call MPI_Comm_get_attr(WORLD, MPI_IO, value, found, e)
  CHECK(found .and. value == MPI_ANY_SOURCE)
end subroutine

! Appends decimal digits, so the order shows.
subroutine append(in, inout, count, datatype)
  integer :: count
  HANDLE(MPI_Datatype) :: datatype
#ifdef F08
  type(c_ptr), value :: in, inout
  integer, pointer :: first(:), second(:)
  call c_f_pointer(in, first, [count])
  call c_f_pointer(inout, second, [count])
  second = 10 * first + second
#else
  integer :: in(count), inout(count)
  inout = 10 * in + inout
#endif
  CHECK(datatype == MPI_INTEGER)
end subroutine

subroutine note_error(comm, code)
  HANDLE(MPI_Comm) :: comm
  integer :: code
  CHECK(comm == WORLD)
  seen_code = code
end subroutine

subroutine operations_and_handlers
  HANDLE(MPI_Op) :: op
  HANDLE(MPI_Errhandler) :: handler
  character(MPI_MAX_ERROR_STRING) :: message
  integer :: digits(2), code, length
  logical :: commutes

  call MPI_Op_create(append, .false., op, e)
  call MPI_Op_commutative(op, commutes, e)
  digits = [3, 4]
  call MPI_Reduce_local([1, 2], digits, 2, MPI_INTEGER, op, e)
  CHECK(all(digits == [13, 24]) .and. .not. commutes)
  call MPI_Op_free(op, e)

  call MPI_Comm_create_errhandler(note_error, handler, e)
  call MPI_Comm_set_errhandler(WORLD, handler, e)
  call MPI_Send(digits, 1, MPI_INTEGER, ranks, 0, WORLD, code)
  CHECK(class_of(code) == MPI_ERR_RANK .and. class_of(seen_code) == MPI_ERR_RANK)
  call MPI_Error_string(code, message, length, e)
  CHECK(length == len_trim(message) .and. index(message, 'MPI_ERR_RANK') > 0)
#ifndef OPEN_MPI
  CHECK(index(message, 'MPI_Send') > 0)
#endif
  call MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL, e)
  call MPI_Errhandler_free(handler, e)
end subroutine

subroutine query_request(state, status, ierror)
  ADDRESS :: state
  A_STATUS :: status
  integer :: ierror
  FIELD(status, MPI_TAG) = int(state)
  call MPI_Status_set_cancelled(status, .true., ierror)
end subroutine

subroutine free_request(state, ierror)
  ADDRESS :: state
  integer :: ierror
  calls = calls + int(state)
  ierror = MPI_SUCCESS
end subroutine

subroutine count_down(state, ierror)
  ADDRESS :: state
  integer :: ierror
  state = state - 1
  ierror = MPI_SUCCESS
end subroutine

subroutine cancel_request(state, complete, ierror)
  ADDRESS :: state
  logical :: complete
  integer :: ierror
  if (.not. complete) calls = calls + 100 * int(state)
  ierror = MPI_SUCCESS
end subroutine

subroutine generalised_requests
  ADDRESS, parameter :: state = 7
  ADDRESS, volatile :: variable
  HANDLE(MPI_Request) :: request
  A_STATUS :: status
  logical :: cancelled
  calls = 0
  call MPI_Grequest_start(query_request, free_request, cancel_request, state, request, e)
  call MPI_Cancel(request, e)
  call MPI_Grequest_complete(request, e)
  call MPI_Wait(request, status, e)
  call MPI_Test_cancelled(status, cancelled, e)
  CHECK(calls == 707 .and. cancelled .and. FIELD(status, MPI_TAG) == 7)

  ! A callback's change reaches the variable, and the variable's own later value does not reach the callback.
  variable = 7
  call MPI_Grequest_start(query_request, count_down, cancel_request, variable, request, e)
  variable = 100
  call MPI_Grequest_complete(request, e)
  call MPI_Wait(request, status, e)
  CHECK(variable == 6)
end subroutine
