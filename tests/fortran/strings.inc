subroutine names_and_hints
  character(MPI_MAX_OBJECT_NAME) :: name
  character(8) :: value
  character(3) :: short(2)
  character :: packed(4)
  integer :: length
  ADDRESS :: position
  logical :: found
  HANDLE(MPI_Info) :: info

  call MPI_Comm_set_name(MPI_COMM_SELF, ' my self   ', e)
  name = repeat('x', len(name))
  call MPI_Comm_get_name(MPI_COMM_SELF, name, length, e)
  CHECK(name == ' my self' .and. length == 8)

  call MPI_Info_create(info, e)
  call MPI_Info_set(info, '  colour ', '  sea blue  ', e)
  call MPI_Info_get_nthkey(info, 0, name, e)
  CHECK(name == 'colour')
  call MPI_Info_get_valuelen(info, 'colour', length, found, e)
  CHECK(found .and. length == 8)
  call MPI_Info_get(info, 'colour', 8, value, found, e)
  CHECK(found .and. value == 'sea blue')
  call MPI_Info_get(info, 'absent', 8, value, found, e)
  CHECK(.not. found .and. value == 'sea blue')

  short = 'old'
  length = 0
  call MPI_Info_get_string(info, 'colour', length, short(1), found, e)
  CHECK(length == 8 .and. short(1) == 'old')
  length = 3
  call MPI_Info_get_string(info, 'colour', length, short(1), found, e)
  CHECK(length == 8 .and. all(short == ['sea', 'old']))
  call MPI_Info_get_string(info, 'absent', length, value, found, e)
  CHECK(.not. found .and. length == 8)
  call MPI_Info_free(info, e)

  ! A string as a buffer brings a hidden length of its own.
  if (rank == 0) value = 'from 0'
  call MPI_Bcast(value, len(value), MPI_CHARACTER, 0, WORLD, e)
  CHECK(value == 'from 0')
  position = 0
  call MPI_Pack_external('external32', 65, 1, MPI_INTEGER, packed, 4_MPI_ADDRESS_KIND, position, e)
  CHECK(position == 4 .and. packed(4) == 'A')
end subroutine
