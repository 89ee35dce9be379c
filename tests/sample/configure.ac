AC_INIT([sample], [1])
AC_PROG_CC
AC_PROG_CXX
AC_PROG_FC
AC_CHECK_HEADER([mpi.h], [], [AC_MSG_ERROR([mpi.h is missing])])
AC_CHECK_FUNC([MPI_Init], [], [AC_MSG_ERROR([MPI_Init is missing])])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
