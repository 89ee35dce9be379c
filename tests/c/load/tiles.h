/* Buffers of gibibytes in a few MiB of memory: most of each is one tile, mapped again and again. */
#include "check.h"

#define GIB (1024 * MIB)

/* No power of two is a multiple of it, so an offset that wraps lands on other bytes. */
static const long TILE = 3 * MIB;

/* Tiles with memory and content of their own: the ends, and where 31 and 32 bits run out. */
static int is_private(long tile, long tiles) {
    return tile == 0 || tile == 2 * GIB / TILE || tile == 4 * GIB / TILE || tile == tiles - 1;
}

/* The tiles that differ. Tile 1 stands for all that are not private. */
#define FOR_EACH_TILE(tile, tiles) \
    for (long tile = 0; tile < (tiles); tile++) \
        if (tile == 1 || is_private(tile, tiles))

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
