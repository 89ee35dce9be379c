/* Each case makes one mistake if WRONG is set, and is otherwise its legal twin. A line that the report must name ends
 * with the case's name after "//". */
#include "check.h"

#define wrong (getenv("WRONG") != NULL)
#define IGNORE MPI_STATUS_IGNORE

static inline MPI_Datatype committed(MPI_Datatype type) {
    MPI_Type_commit(&type);
    return type;
}

/* One of each, 8 bytes apart. */
static inline MPI_Datatype new_pair(MPI_Datatype first, MPI_Datatype second) {
    MPI_Datatype type;
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 8}, (MPI_Datatype[]){first, second}, &type);
    return committed(type);
}

/* Two blocks of two ints. */
static inline MPI_Datatype new_blocks(int stride) {
    MPI_Datatype type;
    MPI_Type_vector(2, 2, stride, MPI_INT, &type);
    return committed(type);
}
