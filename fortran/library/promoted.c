/* Checks for programs whose default kinds a compiler flag has widened. MPI's types keep their usual sizes, so such a
 * program would otherwise move half of its data, or get half of a result. */

#include "convert.h"

#if STANDARD_ABI
/* The types in a descriptor. */
enum { INTEGER = 1, LOGICAL, REAL, COMPLEX };
static const char *const TYPE_NAMES[] = {[INTEGER] = "INTEGER", "LOGICAL", "REAL", "COMPLEX"};

/* A complex number counts as two reals. */
static const struct {
    MPI_Datatype datatype;
    const char *name;
    int type;
    size_t size;
} DATATYPES[] = {
#define DATATYPE(name, type, size) {name, #name, type, size}
    DATATYPE(MPI_INTEGER, INTEGER, 4),
    DATATYPE(MPI_2INTEGER, INTEGER, 4),
    DATATYPE(MPI_LOGICAL, LOGICAL, 4),
    DATATYPE(MPI_REAL, REAL, 4),
    DATATYPE(MPI_REAL4, REAL, 4),
    DATATYPE(MPI_2REAL, REAL, 4),
    DATATYPE(MPI_COMPLEX, REAL, 4),
    DATATYPE(MPI_DOUBLE_PRECISION, REAL, 8),
    DATATYPE(MPI_REAL8, REAL, 8),
    DATATYPE(MPI_2DOUBLE_PRECISION, REAL, 8),
    DATATYPE(MPI_DOUBLE_COMPLEX, REAL, 8),
};

void check_buffer(const char *argument, const Descriptor *buffer, const void *datatype) {
    int handle = *(const int *)datatype, type = buffer->type == COMPLEX ? REAL : buffer->type;
    size_t size = buffer->element_size / (buffer->type == COMPLEX ? 2 : 1);
    for (size_t at = 0; at < sizeof DATATYPES / sizeof *DATATYPES; at++) {
        if (DATATYPES[at].datatype != handle || DATATYPES[at].type != type || DATATYPES[at].size >= size) continue;
        if (c_buffer(buffer->base) != buffer->base) return;
        stop(MPI_ERR_TYPE,
             "%s has %zu-byte values, but those of %s have %zu bytes, even with a flag such as -fdefault-real-8 or "
             "-fdefault-integer-8. Use MPI_%s%zu",
             argument, size, DATATYPES[at].name, DATATYPES[at].size, TYPE_NAMES[buffer->type], buffer->element_size);
    }
}

static _Noreturn void refuse_wide(const char *argument) {
    stop(MPI_ERR_ARG,
         "%s is an 8-byte integer, but MPI's have 4 bytes. Compile without -fdefault-integer-8 or -i8, or declare "
         "MPI's arguments as INTEGER(KIND=MPI_INTEGER_KIND)",
         argument);
}

void check_integers(const char *argument, const Descriptor *integers) {
    if (integers->type == INTEGER && integers->element_size == 8) refuse_wide(argument);
}

/* The procedures behind the generic MPI_INIT and MPI_INIT_THREAD of mpif.h. */
extern void mpi_init_(int *ierror), mpi_init_thread_(int *required, int *provided, int *ierror);

ENTRY void init(int *ierror) { mpi_init_(ierror); }
ENTRY void init_thread(int *required, int *provided, int *ierror) { mpi_init_thread_(required, provided, ierror); }
ENTRY void init_wide(void) { refuse_wide("ierror of MPI_Init"); }
ENTRY void init_thread_wide(void) { refuse_wide("ierror of MPI_Init_thread"); }
EXPORT_SPELLINGS(ferry_init_integer_4, FERRY_INIT_INTEGER_4, init);
EXPORT_SPELLINGS(ferry_init_real, FERRY_INIT_REAL, init);
EXPORT_SPELLINGS(ferry_init_integer_8, FERRY_INIT_INTEGER_8, init_wide);
EXPORT_SPELLINGS(ferry_init_thread_integer_4, FERRY_INIT_THREAD_INTEGER_4, init_thread);
EXPORT_SPELLINGS(ferry_init_thread_integer_8, FERRY_INIT_THREAD_INTEGER_8, init_thread_wide);

ENTRY void size_of_any(const Descriptor *value, const Descriptor *size, const Descriptor *ierror) {
    check_integers("size of MPI_Sizeof", size);
    check_integers("ierror of MPI_Sizeof", ierror);
    *(int *)size->base = value->element_size;
    *(int *)ierror->base = MPI_SUCCESS;
}
EXPORT_UNDERSCORED(ferry_sizeof, size_of_any);
#endif
