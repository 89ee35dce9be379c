/* What only Open MPI's Fortran libraries have: the tables of its modules' types. */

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
#endif
