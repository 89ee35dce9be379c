/* Prints the limits that MPI_Comm_get_info gives. */
#include "boundaries.h"

int main(void) {
    start();
    if (rank == 0) printf("eager %ld\nsegment %ld\n", eager_limit(), segment_limit());
    return finish();
}
