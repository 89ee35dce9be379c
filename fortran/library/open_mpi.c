/* What only Open MPI's Fortran libraries have: the tables of its modules' types, and its fault tolerance. */

#include <string.h>

#include "abi.h"

#if OPEN_MPI_ABI
/* What gfortran needs to hold a value of a type in a polymorphic variable. */
typedef struct {
    int hash;
    size_t size;
    const void *parent, *initial;
    void (*copy)(const void *from, void *to);
    Procedure finalise, deallocate;
} TypeTable;

/* The number by which it tells types apart. */
static int hash(const char *name) {
    unsigned hash = 0;
    while (*name) hash = 65599 * hash + *name++;
    return hash % 100000000;
}

#define TYPE_OF(module, name, bytes)                                                                                  \
    _Alignas(8) char __##module##_MOD___def_init_##module##_##name[bytes];                                            \
    TypeTable __##module##_MOD___vtab_##module##_##name;                                                              \
    void __##module##_MOD___copy_##module##_##name(const void *from, void *to) { memmove(to, from, bytes); }          \
    __attribute__((constructor)) static void describe_##module##_##name(void) {                                       \
        __##module##_MOD___vtab_##module##_##name = (TypeTable){hash(#module "_" #name), bytes, NULL,                 \
            __##module##_MOD___def_init_##module##_##name, __##module##_MOD___copy_##module##_##name};                \
    }
/* Open MPI 5 moved them from one module to the other. */
#define TYPE(name, bytes) TYPE_OF(mpi_f08_types, Mpi_##name, bytes) TYPE_OF(mpi_types, Mpi_##name, bytes)

TYPE(comm, 4) TYPE(datatype, 4) TYPE(errhandler, 4) TYPE(file, 4) TYPE(group, 4) TYPE(info, 4) TYPE(message, 4)
TYPE(op, 4) TYPE(request, 4) TYPE(session, 4) TYPE(win, 4) TYPE(status, 4 * MPI_F_STATUS_SIZE)

/* The parameters and arguments are those after the communicator. The call may set `made`, which `result` then stores. */
#define UNWRAP(...) __VA_ARGS__
#define EXTENSION(name, upper, parameters, arguments, result)                                                         \
    int MPIX_Comm_##name();                                                                                           \
    ENTRY void comm_##name(int *comm, UNWRAP parameters int *ierror) {                                                \
        __attribute__((unused)) Handle made;                                                                          \
        int code = MPIX_Comm_##name(TO_C(Comm, *comm) UNWRAP arguments);                                              \
        if (!code) result;                                                                                            \
        if (ierror) *ierror = code;                                                                                   \
    }                                                                                                                 \
    EXPORT_SPELLINGS(mpix_comm_##name, MPIX_COMM_##upper, comm_##name);                                               \
    EXPORT_SPELLINGS(pmpix_comm_##name, PMPIX_COMM_##upper, comm_##name);                                             \
    EXPORT(mpix_comm_##name##_f08_, comm_##name);                                                                     \
    EXPORT(pmpix_comm_##name##_f08_, comm_##name)

EXTENSION(revoke, REVOKE, (), (), {});
EXTENSION(is_revoked, IS_REVOKED, (int *flag, ), (, flag), {});
EXTENSION(failure_ack, FAILURE_ACK, (), (), {});
EXTENSION(ack_failed, ACK_FAILED, (int *most, int *count, ), (, *most, count), {});
EXTENSION(failure_get_acked, FAILURE_GET_ACKED, (int *group, ), (, &made), *group = TO_FORTRAN(Group, made));
EXTENSION(get_failed, GET_FAILED, (int *group, ), (, &made), *group = TO_FORTRAN(Group, made));
EXTENSION(shrink, SHRINK, (int *newcomm, ), (, &made), *newcomm = TO_FORTRAN(Comm, made));
EXTENSION(agree, AGREE, (int *flag, ), (, flag), {});
EXTENSION(iagree, IAGREE, (int *flag, int *request, ), (, flag, &made), *request = TO_FORTRAN(Request, made));
#endif
