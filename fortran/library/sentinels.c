/* Variables that stand for a special value. A program has its own copy of each common block, which the loader makes
 * this library use too. */

#include "convert.h"

/* The linker warns if a common block is less aligned here than a compiler made it. */
#define COMMON __attribute__((aligned(64)))

COMMON struct { int bottom, in_place, status_ignore[MPI_F_STATUS_SIZE]; } mpipriv1_;
COMMON struct { int statuses_ignore[MPI_F_STATUS_SIZE], errcodes_ignore; } mpipriv2_;
COMMON struct { char argvs_null, argv_null; } mpiprivc_;
COMMON int mpifcmb5_, mpifcmb9_, mpifcmba_;

#if MPICH_ABI
/* MPICH's mpi_f08 has a second set. */
#define F08(name) __mpi_f08_link_constants_MOD_mpi_##name
int MPIR_F08_MPI_BOTTOM, MPIR_F08_MPI_IN_PLACE;
COMMON int MPIR_F08_MPI_STATUS_IGNORE_OBJ[MPI_F_STATUS_SIZE], MPIR_F08_MPI_STATUSES_IGNORE_OBJ[MPI_F_STATUS_SIZE];
int F08(unweighted), F08(weights_empty), F08(buffer_automatic), F08(errcodes_ignore);
char F08(argv_null), F08(argvs_null);
#define IS(address, common, f08) ((const void *)(address) == &(common) || (const void *)(address) == &(f08))

extern void *MPI_F_STATUS_IGNORE, *MPI_F_STATUSES_IGNORE, *MPI_F08_STATUS_IGNORE, *MPI_F08_STATUSES_IGNORE;

ENTRY __attribute__((constructor)) void tell_c(void) {
    MPI_F_STATUS_IGNORE = mpipriv1_.status_ignore;
    MPI_F_STATUSES_IGNORE = mpipriv2_.statuses_ignore;
    MPI_F08_STATUS_IGNORE = MPIR_F08_MPI_STATUS_IGNORE_OBJ;
    MPI_F08_STATUSES_IGNORE = MPIR_F08_MPI_STATUSES_IGNORE_OBJ;
}
/* Libraries that start MPI from C call this for MPICH's sake. */
EXPORT(mpirinitf_, tell_c);
#else
#define IS(address, common, f08) ((const void *)(address) == &(common))
#endif

void *c_buffer(void *buffer) {
    if (IS(buffer, mpipriv1_.bottom, MPIR_F08_MPI_BOTTOM)) return MPI_BOTTOM;
    if (IS(buffer, mpipriv1_.in_place, MPIR_F08_MPI_IN_PLACE)) return MPI_IN_PLACE;
    if (IS(buffer, mpifcmba_, F08(buffer_automatic))) return MPI_BUFFER_AUTOMATIC;
    return buffer;
}

MPI_Status *c_status(int *status) {
    if (IS(status, mpipriv1_.status_ignore, MPIR_F08_MPI_STATUS_IGNORE_OBJ)) return MPI_STATUS_IGNORE;
    if (IS(status, mpipriv2_.statuses_ignore, MPIR_F08_MPI_STATUSES_IGNORE_OBJ)) return MPI_STATUSES_IGNORE;
    return (MPI_Status *)status;
}

int *c_weights(int *weights) {
    if (IS(weights, mpifcmb5_, F08(unweighted))) return MPI_UNWEIGHTED;
    if (IS(weights, mpifcmb9_, F08(weights_empty))) return MPI_WEIGHTS_EMPTY;
    return weights;
}

int *c_errcodes(int *errcodes) {
    return IS(errcodes, mpipriv2_.errcodes_ignore, F08(errcodes_ignore)) ? MPI_ERRCODES_IGNORE : errcodes;
}

bool is_argv_null(const char *arguments) { return IS(arguments, mpiprivc_.argv_null, F08(argv_null)); }

bool is_argvs_null(const char *lists) { return IS(lists, mpiprivc_.argvs_null, F08(argvs_null)); }
