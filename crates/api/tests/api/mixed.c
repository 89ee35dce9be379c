/* Rank 1 of a job whose rank 0 is mixed.rs. */
#include <assert.h>
#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>

#define WORLD MPI_COMM_WORLD

struct cell {
    bool alive;
    double mass;
    unsigned char phase;
};

static MPI_Datatype cell_type(void) {
    MPI_Aint offsets[] = {offsetof(struct cell, alive), offsetof(struct cell, mass), offsetof(struct cell, phase)};
    MPI_Datatype fields[] = {MPI_C_BOOL, MPI_DOUBLE, MPI_UINT8_T}, type;
    MPI_Type_create_struct(3, (int[]){1, 1, 1}, offsets, fields, &type);
    MPI_Type_commit(&type);
    return type;
}

int main(void) {
    MPI_Init(NULL, NULL);
    double numbers[2];
    MPI_Recv(numbers, 2, MPI_DOUBLE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Send((int[]){2 * numbers[0], 2 * numbers[1]}, 2, MPI_INT, 0, 0, WORLD);

    struct cell cell;
    MPI_Recv(&cell, 1, cell_type(), 0, 0, WORLD, MPI_STATUS_IGNORE);
    assert(cell.alive && cell.phase == 4);
    MPI_Send(&(struct cell){false, 2 * cell.mass, 1}, 1, cell_type(), 0, 0, WORLD);

    unsigned char twos[] = {2, 2, 2, 2}, sum;
    MPI_Send(twos, 2, MPI_BYTE, 0, 0, WORLD);
    MPI_Send(twos, 1, MPI_BYTE, 0, 0, WORLD);
    MPI_Send(twos, 4, MPI_BYTE, 0, 0, WORLD);
    for (int round = 0; round < 10; round++) {
        MPI_Allreduce(twos, &sum, 1, MPI_UINT8_T, MPI_SUM, WORLD);
        assert(sum == 3);
        MPI_Bcast(twos, 2, MPI_BYTE, 1, WORLD);
        MPI_Reduce(twos, NULL, 1, MPI_BYTE, MPI_BOR, 0, WORLD);
    }
    return MPI_Finalize();
}
