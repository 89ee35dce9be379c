subroutine files
  HANDLE(MPI_File) :: file
  HANDLE(MPI_Datatype) :: etype, filetype
  character(MPI_MAX_DATAREP_STRING) :: representation
  integer(MPI_OFFSET_KIND) :: offset
  integer :: got

  call MPI_File_open(WORLD, 'a file   ', MPI_MODE_CREATE + MPI_MODE_RDWR + MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, file, e)
  CHECK(e == MPI_SUCCESS)
  call MPI_File_set_view(file, 2_MPI_OFFSET_KIND**32, MPI_INTEGER, MPI_INTEGER, 'native ', MPI_INFO_NULL, e)
  call MPI_File_get_view(file, offset, etype, filetype, representation, e)
  CHECK(offset == 2_MPI_OFFSET_KIND**32 .and. etype == MPI_INTEGER .and. representation == 'native')
  call MPI_File_write_at_all(file, int(rank, MPI_OFFSET_KIND), 50 + rank, 1, MPI_INTEGER, MPI_STATUS_IGNORE, e)
  call MPI_File_sync(file, e)
  call MPI_Barrier(WORLD, e)
  call MPI_File_sync(file, e)
  call MPI_File_read_at(file, int(left, MPI_OFFSET_KIND), got, 1, MPI_INTEGER, MPI_STATUS_IGNORE, e)
  call MPI_File_close(file, e)
  CHECK(got == 50 + left .and. file == MPI_FILE_NULL)
end subroutine

#ifndef BEFORE_MPI_4
subroutine sessions
  HANDLE(MPI_Session) :: session
  HANDLE(MPI_Group) :: group
  character(80) :: name
  integer :: length, size

  call MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, session, e)
  length = len(name)
  call MPI_Session_get_nth_pset(session, MPI_INFO_NULL, 0, length, name, e)
  CHECK(name(:6) == 'mpi://')
  name = 'mpi://WORLD'
  call MPI_Group_from_session_pset(session, name, group, e)
  call MPI_Group_size(group, size, e)
  CHECK(size == ranks)
  call MPI_Group_free(group, e)
  call MPI_Session_finalize(session, e)
end subroutine
#endif

subroutine spawning
  character(4096) :: commands(2)
  character(8) :: arguments(2, 3)
  character(16) :: heard
  integer :: codes(2)
  HANDLE(MPI_Comm) :: children

  call get_command_argument(0, commands(1))
  commands(2) = commands(1)
  arguments(1, :) = [character(8) :: ' a b', 'c', '']
  arguments(2, :) = [character(8) :: 'd', '', 'unread']
  codes = -1
  call MPI_Comm_spawn_multiple(2, commands, arguments, [1, 1], [MPI_INFO_NULL, MPI_INFO_NULL], 0, WORLD, children, codes, e)
  CHECK(all(codes == MPI_SUCCESS))
  call MPI_Bcast(heard, len(heard), MPI_CHARACTER, 0, children, e)
  CHECK(heard == 'a b,c;d,')
  call MPI_Comm_disconnect(children, e)

  call MPI_Comm_spawn(commands(1), [character(2) :: 'e', ''], 1, MPI_INFO_NULL, 1, WORLD, children, MPI_ERRCODES_IGNORE, e)
  call MPI_Bcast(heard, len(heard), MPI_CHARACTER, 0, children, e)
  CHECK(heard == 'e,;')
  call MPI_Comm_disconnect(children, e)
end subroutine

! Tells the parents each child's arguments.
subroutine be_spawned
  character(8) :: first, second, each(2)
  character(16) :: told
  HANDLE(MPI_Comm) :: parent

  call get_command_argument(1, first)
  call get_command_argument(2, second)
  first = trim(first) // ',' // second
  each = ''
  call MPI_Gather(first, 8, MPI_CHARACTER, each, 8, MPI_CHARACTER, 0, WORLD, e)
  told = trim(each(1)) // ';' // each(2)
  call MPI_Comm_get_parent(parent, e)
  call MPI_Bcast(told, len(told), MPI_CHARACTER, merge(MPI_ROOT, MPI_PROC_NULL, rank == 0), parent, e)
  call MPI_Comm_disconnect(parent, e)
end subroutine
