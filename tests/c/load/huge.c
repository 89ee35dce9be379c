/* A message above 4 GiB, in a few MiB of memory: most of each buffer is one tile, mapped again and again. */
#include "check.h"

#define GIB (1024 * MIB)

/* No power of two is a multiple of it, so an offset that wraps lands on other bytes. */
static const long TILE = 3 * MIB;

/* Tiles with memory and content of their own: the ends, and where 31 and 32 bits run out. */
static int is_private(long tile, long tiles) {
    return tile == 0 || tile == 2 * GIB / TILE || tile == 4 * GIB / TILE || tile == tiles - 1;
}

static unsigned char *map_tiles(long tiles) {
    int shared = memfd_create("tile", 0), anonymous = MAP_PRIVATE | MAP_ANONYMOUS;
    CHECK(shared >= 0 && ftruncate(shared, TILE) == 0);
    unsigned char *buffer = mmap(NULL, tiles * TILE, PROT_NONE, anonymous | MAP_NORESERVE, -1, 0);
    CHECK(buffer != MAP_FAILED);
    for (long tile = 0; tile < tiles; tile++) {
        int own = is_private(tile, tiles), flags = MAP_FIXED | MAP_POPULATE | (own ? anonymous : MAP_SHARED);
        CHECK(mmap(buffer + tile * TILE, TILE, PROT_READ | PROT_WRITE, flags, own ? -1 : shared, 0) !=
              MAP_FAILED);
    }
    return buffer;
}

int main(void) {
    start();
    long tiles = 4 * GIB / TILE + 2;
    int words = tiles * TILE / sizeof(int64_t);
    unsigned char *buffer = map_tiles(tiles);
    for (long tile = 0; tile < tiles && rank == 0; tile++)
        if (tile == 1 || is_private(tile, tiles)) fill_pattern(buffer + tile * TILE, TILE, tile);
    if (rank == 0) {
        MPI_Send(buffer, words, MPI_INT64_T, 1, 0, WORLD);
        return finish();
    }
    MPI_Status status;
    MPI_Recv(buffer, words, MPI_INT64_T, 0, 0, WORLD, &status);
    CHECK_EQ(count_of(&status, MPI_INT64_T), words);
    CHECK_EQ(count_of(&status, MPI_BYTE), MPI_UNDEFINED);
    for (long tile = 0; tile < tiles; tile++)
        if (tile == 1 || is_private(tile, tiles)) CHECK_PATTERN(buffer + tile * TILE, TILE, tile);
    return finish();
}
