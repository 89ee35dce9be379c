/* A message above 4 GiB. */
#include "tiles.h"

int main(void) {
    start();
    long tiles = 4 * GIB / TILE + 2;
    int words = tiles * TILE / sizeof(int64_t);
    unsigned char *buffer = map_tiles(tiles);
    if (rank == 0) {
        FOR_EACH_TILE(tile, tiles) fill_pattern(buffer + tile * TILE, TILE, tile);
        MPI_Send(buffer, words, MPI_INT64_T, 1, 0, WORLD);
        return finish();
    }
    MPI_Status status;
    MPI_Recv(buffer, words, MPI_INT64_T, 0, 0, WORLD, &status);
    CHECK_EQ(count_of(&status, MPI_INT64_T), words);
    CHECK_EQ(count_of(&status, MPI_BYTE), MPI_UNDEFINED);
    FOR_EACH_TILE(tile, tiles) CHECK_PATTERN(buffer + tile * TILE, TILE, tile);
    return finish();
}
