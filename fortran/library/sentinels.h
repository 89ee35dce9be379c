/* Variables that stand for a special value, and where each ABI keeps them. */
#pragma once

#include "abi.h"

/* Bits of a set. */
enum {
    BOTTOM = 1,
    IN_PLACE = 2,
    BUFFER_AUTOMATIC = 4,
    STATUS_IGNORE = 8,
    STATUSES_IGNORE = 16,
    ERRCODES_IGNORE = 32,
    UNWEIGHTED = 64,
    WEIGHTS_EMPTY = 128,
    ARGV_NULL = 256,
    ARGVS_NULL = 512,
    ALL_SENTINELS = 1023,
};

enum { STATUS_BYTES = 4 * MPI_F_STATUS_SIZE };

/* COMMON_BLOCKS has X(name, upper-case name, bytes) for each common block, and COMMON_SENTINELS has
 * X(sentinel, block, offset) for each sentinel in one. */
#if OPEN_MPI_ABI
#define BLOCK_PATTERNS "mpi_fortran_*"
#define COMMON_BLOCKS(X)                                                                                              \
    X(mpi_fortran_bottom, MPI_FORTRAN_BOTTOM, 4)                                                                      \
    X(mpi_fortran_in_place, MPI_FORTRAN_IN_PLACE, 4)                                                                  \
    X(mpi_fortran_status_ignore, MPI_FORTRAN_STATUS_IGNORE, STATUS_BYTES)                                             \
    X(mpi_fortran_statuses_ignore, MPI_FORTRAN_STATUSES_IGNORE, STATUS_BYTES)                                         \
    X(mpi_fortran_errcodes_ignore, MPI_FORTRAN_ERRCODES_IGNORE, 4)                                                    \
    X(mpi_fortran_argvs_null, MPI_FORTRAN_ARGVS_NULL, 1)                                                              \
    X(mpi_fortran_argv_null, MPI_FORTRAN_ARGV_NULL, 1)                                                                \
    X(mpi_fortran_unweighted, MPI_FORTRAN_UNWEIGHTED, 4)                                                              \
    X(mpi_fortran_weights_empty, MPI_FORTRAN_WEIGHTS_EMPTY, 4)

#define COMMON_SENTINELS(X)                                                                                           \
    X(BOTTOM, mpi_fortran_bottom, 0)                                                                                  \
    X(IN_PLACE, mpi_fortran_in_place, 0)                                                                              \
    X(STATUS_IGNORE, mpi_fortran_status_ignore, 0)                                                                    \
    X(STATUSES_IGNORE, mpi_fortran_statuses_ignore, 0)                                                                \
    X(ERRCODES_IGNORE, mpi_fortran_errcodes_ignore, 0)                                                                \
    X(ARGVS_NULL, mpi_fortran_argvs_null, 0)                                                                          \
    X(ARGV_NULL, mpi_fortran_argv_null, 0)                                                                            \
    X(UNWEIGHTED, mpi_fortran_unweighted, 0)                                                                          \
    X(WEIGHTS_EMPTY, mpi_fortran_weights_empty, 0)
#else
#define BLOCK_PATTERNS "mpipriv* and mpifcmb*"
#define COMMON_BLOCKS(X)                                                                                              \
    X(mpipriv1, MPIPRIV1, 8 + STATUS_BYTES)                                                                           \
    X(mpipriv2, MPIPRIV2, STATUS_BYTES + 4)                                                                           \
    X(mpiprivc, MPIPRIVC, 2)                                                                                          \
    X(mpifcmb5, MPIFCMB5, 4)                                                                                          \
    X(mpifcmb9, MPIFCMB9, 4)                                                                                          \
    X(mpifcmba, MPIFCMBA, 4)

#define COMMON_SENTINELS(X)                                                                                           \
    X(BOTTOM, mpipriv1, 0)                                                                                            \
    X(IN_PLACE, mpipriv1, 4)                                                                                          \
    X(STATUS_IGNORE, mpipriv1, 8)                                                                                     \
    X(STATUSES_IGNORE, mpipriv2, 0)                                                                                   \
    X(ERRCODES_IGNORE, mpipriv2, STATUS_BYTES)                                                                        \
    X(ARGVS_NULL, mpiprivc, 0)                                                                                        \
    X(ARGV_NULL, mpiprivc, 1)                                                                                         \
    X(UNWEIGHTED, mpifcmb5, 0)                                                                                        \
    X(WEIGHTS_EMPTY, mpifcmb9, 0)                                                                                     \
    X(BUFFER_AUTOMATIC, mpifcmba, 0)
#endif

/* X(sentinel, symbol, bytes) for each that is a module's variable. Only the library defines these. */
#if MPICH_ABI
#define MODULE_SENTINELS(X)                                                                                           \
    X(BOTTOM, MPIR_F08_MPI_BOTTOM, 4)                                                                                 \
    X(IN_PLACE, MPIR_F08_MPI_IN_PLACE, 4)                                                                             \
    X(STATUS_IGNORE, MPIR_F08_MPI_STATUS_IGNORE_OBJ, STATUS_BYTES)                                                    \
    X(STATUSES_IGNORE, MPIR_F08_MPI_STATUSES_IGNORE_OBJ, STATUS_BYTES)                                                \
    X(ERRCODES_IGNORE, __mpi_f08_link_constants_MOD_mpi_errcodes_ignore, 4)                                           \
    X(ARGVS_NULL, __mpi_f08_link_constants_MOD_mpi_argvs_null, 1)                                                     \
    X(ARGV_NULL, __mpi_f08_link_constants_MOD_mpi_argv_null, 1)                                                       \
    X(UNWEIGHTED, __mpi_f08_link_constants_MOD_mpi_unweighted, 4)                                                     \
    X(WEIGHTS_EMPTY, __mpi_f08_link_constants_MOD_mpi_weights_empty, 4)                                               \
    X(BUFFER_AUTOMATIC, __mpi_f08_link_constants_MOD_mpi_buffer_automatic, 4)
#else
#define MODULE_SENTINELS(X)
#endif

#define DECLARE_BLOCK(name, upper, bytes) extern char name##_[bytes];
COMMON_BLOCKS(DECLARE_BLOCK)

/* Those of the wanted sentinels that are at the address, in any copy of their common blocks. Ends the job if the
 * address may be one of `checked` in a copy that cannot be found. */
unsigned copied_sentinels(const void *address, unsigned wanted, unsigned checked);
