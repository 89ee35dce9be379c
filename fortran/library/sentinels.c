/* Defines the sentinels, and turns them into C's. */

#include "sentinels.h"

#include "convert.h"

/* GNU ld binds a program's common block to a library's definition only if that is initialised data. It warns if the
 * definition has another size, or is less aligned than the compiler made the block. */
#define DEFINE(symbol, bytes) __attribute__((section(".data"), aligned(64))) char symbol[bytes];

#define DEFINE_BLOCK(name, upper, bytes)                                                                              \
    DEFINE(name##_, bytes)                                                                                            \
    extern char name[bytes] __attribute__((alias(#name "_"))), upper[bytes] __attribute__((alias(#name "_")));
COMMON_BLOCKS(DEFINE_BLOCK)

#define DEFINE_VARIABLE(sentinel, symbol, bytes) DEFINE(symbol, bytes)
MODULE_SENTINELS(DEFINE_VARIABLE)

extern void *MPI_F_STATUS_IGNORE, *MPI_F_STATUSES_IGNORE, *MPI_F08_STATUS_IGNORE, *MPI_F08_STATUSES_IGNORE;

#if OPEN_MPI_ABI
__attribute__((constructor)) static void tell_c(void) {
    MPI_F_STATUS_IGNORE = MPI_F08_STATUS_IGNORE = mpi_fortran_status_ignore_;
    MPI_F_STATUSES_IGNORE = MPI_F08_STATUSES_IGNORE = mpi_fortran_statuses_ignore_;
}
#elif MPICH_ABI
ENTRY __attribute__((constructor)) void tell_c(void) {
    MPI_F_STATUS_IGNORE = mpipriv1_ + 8;
    MPI_F_STATUSES_IGNORE = mpipriv2_;
    MPI_F08_STATUS_IGNORE = MPIR_F08_MPI_STATUS_IGNORE_OBJ;
    MPI_F08_STATUSES_IGNORE = MPIR_F08_MPI_STATUSES_IGNORE_OBJ;
}
/* Libraries that start MPI from C call this for MPICH's sake. */
EXPORT_SPELLINGS(mpirinitf, MPIRINITF, tell_c);
#endif

/* Those of the wanted sentinels that are at the address. It first tries the symbols as this library sees them. */
static inline __attribute__((always_inline))
unsigned sentinels(const void *address, unsigned wanted, unsigned checked) {
#define TRY_COMMON(sentinel, block, offset) if (wanted & sentinel && address == block##_ + offset) return sentinel;
#define TRY_VARIABLE(sentinel, symbol, bytes) if (wanted & sentinel && address == symbol) return sentinel;
    COMMON_SENTINELS(TRY_COMMON)
    MODULE_SENTINELS(TRY_VARIABLE)
    return copied_sentinels(address, wanted, checked);
}

static bool is(const void *address, unsigned sentinel) { return sentinels(address, sentinel, sentinel); }

static void *convert_buffer(void *buffer, unsigned checked) {
    unsigned found = sentinels(buffer, BOTTOM | IN_PLACE | BUFFER_AUTOMATIC, checked);
    return !found ? buffer : found & BOTTOM ? MPI_BOTTOM : found & IN_PLACE ? MPI_IN_PLACE : MPI_BUFFER_AUTOMATIC;
}

/* A missed MPI_BOTTOM or MPI_BUFFER_AUTOMATIC ends in a fault or an error, so neither is checked. */
void *c_buffer(void *buffer) { return convert_buffer(buffer, 0); }

void *c_in_place(void *buffer) { return convert_buffer(buffer, IN_PLACE); }

/* A missed MPI_STATUS_IGNORE does no harm, since it has room for a status. */
MPI_Status *c_status(int *status) {
    return sentinels(status, STATUS_IGNORE | STATUSES_IGNORE, 0) ? MPI_STATUS_IGNORE : (MPI_Status *)status;
}

MPI_Status *c_statuses(int *statuses) {
    bool ignored = sentinels(statuses, STATUS_IGNORE | STATUSES_IGNORE, STATUSES_IGNORE);
    return ignored ? MPI_STATUSES_IGNORE : (MPI_Status *)statuses;
}

int *c_weights(int *weights) {
    unsigned found = sentinels(weights, UNWEIGHTED | WEIGHTS_EMPTY, UNWEIGHTED);
    return !found ? weights : found & UNWEIGHTED ? MPI_UNWEIGHTED : MPI_WEIGHTS_EMPTY;
}

int *c_errcodes(int *errcodes) { return is(errcodes, ERRCODES_IGNORE) ? MPI_ERRCODES_IGNORE : errcodes; }

bool is_argv_null(const char *arguments) { return is(arguments, ARGV_NULL); }

bool is_argvs_null(const char *lists) { return is(lists, ARGVS_NULL); }
