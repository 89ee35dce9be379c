! The same cases for each binding, on two or more ranks. Define HEADER, MODULE or F08, and link with mixed.c.

#ifdef F08
#define HANDLE(kind) type(kind)
#define VALUE_OF(handle) handle%MPI_VAL
#define A_STATUS type(MPI_Status)
#define STATUSES(n) type(MPI_Status), dimension(n)
#define FIELD(status, field) status%field
#define FIELD_AT(statuses, at, field) statuses(at)%field
#else
#define HANDLE(kind) integer
#define VALUE_OF(handle) handle
#define A_STATUS integer, dimension(MPI_STATUS_SIZE)
#define STATUSES(n) integer, dimension(MPI_STATUS_SIZE, n)
#define FIELD(status, field) status(field)
#define FIELD_AT(statuses, at, field) statuses(field, at)
#endif
#define ADDRESS integer(MPI_ADDRESS_KIND)
#define WORLD MPI_COMM_WORLD
#define CHECK(condition) call check(condition, __FILE__, __LINE__)

module cases
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env, only: error_unit
#if defined(F08)
  use mpi_f08
#elif defined(MODULE)
  use mpi
#endif
  implicit none
#ifdef HEADER
  include 'mpif.h'
#endif
  integer :: rank, ranks, left, right, e
  ! What the callbacks saw.
  integer :: calls, seen_code
  ADDRESS :: seen_value

contains

  subroutine check(condition, file, line)
    logical, intent(in) :: condition
    character(*), intent(in) :: file
    integer, intent(in) :: line
    if (condition) return
    write (error_unit, '(a, ":", i0, ": failed on rank ", i0)') file, line, rank
    error stop
  end subroutine

  integer function class_of(code)
    integer, intent(in) :: code
    integer :: ignored
    call MPI_Error_class(code, class_of, ignored)
  end function

#include "messages.inc"
#include "strings.inc"
#include "callbacks.inc"
#include "mixed.inc"
#include "processes.inc"
#ifdef F08
#include "f08.inc"
#endif
end module

program bindings
  use cases
  implicit none
  integer :: provided
  logical :: finalized

  call MPI_Init_thread(MPI_THREAD_FUNNELED, provided, e)
  call MPI_Comm_rank(WORLD, rank, e)
  call MPI_Comm_size(WORLD, ranks, e)
  CHECK(e == MPI_SUCCESS .and. provided >= MPI_THREAD_FUNNELED)
  left = modulo(rank - 1, ranks)
  right = modulo(rank + 1, ranks)

  if (command_argument_count() > 0) then
    call be_spawned
  else
    CHECK(ranks > 1)
    call statuses_and_indices
    call sentinels
    call arrays_of_datatypes
    call topologies
    call windows
    call names_and_hints
    call attributes
    call attributes_leave_nothing
    call predefined_attributes
    call operations_and_handlers
    call generalised_requests
    call between_languages
    call profiling
    call files
#ifndef BEFORE_MPI_4
    call sessions
#endif
    call spawning
#ifdef F08
#ifdef OPEN_MPI
    call polymorphic_handles
#else
    call large_counts
#endif
    call sections_in_blocking_calls
#ifndef BY_ADDRESS
    call sections_that_outlive_calls
#endif
#endif
    if (rank == 0) print '(a)', 'passed'
  end if
  call MPI_Finalize(e)
  call MPI_Finalized(finalized, e)
  CHECK(finalized)
end program
