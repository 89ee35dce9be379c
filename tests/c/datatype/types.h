/* Checks on a datatype's shape, shared by the datatype tests. */
#include "check.h"

#include <stddef.h>

#define CHECK_BOUNDS(type, want_size, want_lb, want_extent) \
    do {                                                    \
        MPI_Count size_ = -1;                               \
        MPI_Aint lb_ = -1, extent_ = -1;                    \
        MPI_Type_size_c(type, &size_);                      \
        MPI_Type_get_extent(type, &lb_, &extent_);          \
        CHECK_EQ(size_, want_size);                         \
        CHECK_EQ(lb_, want_lb);                             \
        CHECK_EQ(extent_, want_extent);                     \
    } while (0)

#define INTS(...) ((int[]){__VA_ARGS__})
#define AINTS(...) ((MPI_Aint[]){__VA_ARGS__})
#define COUNTS(...) ((MPI_Count[]){__VA_ARGS__})
#define TYPES(...) ((MPI_Datatype[]){__VA_ARGS__})

struct particle {
    char kind;
    double position[2];
    int id;
};

static inline MPI_Datatype particle_type(void) {
    MPI_Datatype type;
    MPI_Type_create_struct(3, INTS(1, 2, 1),
                           AINTS(0, offsetof(struct particle, position), offsetof(struct particle, id)),
                           TYPES(MPI_CHAR, MPI_DOUBLE, MPI_INT), &type);
    MPI_Type_commit(&type);
    return type;
}
