/* The sizes at which a message changes protocol. */
#include "check.h"

static inline long limit_of(const char *key) {
    MPI_Info info;
    char text[32];
    int room = sizeof text, found = 0;
    MPI_Comm_get_info(WORLD, &info);
    MPI_Info_get_string(info, key, &room, text, &found);
    MPI_Info_free(&info);
    CHECK(found && text[0] && strspn(text, "0123456789") == strlen(text));
    return atol(text);
}

static inline long eager_limit(void) { return limit_of("ferry_eager_limit"); }
static inline long segment_limit(void) { return limit_of("ferry_segment_limit"); }

struct sizes {
    long each[256], largest;
    int count;
};

static inline void add_around(struct sizes *sizes, long mark) {
    for (long bytes = mark ? mark - 1 : 0; bytes <= mark + 1; bytes++) {
        CHECK(sizes->count < LENGTH(sizes->each));
        sizes->each[sizes->count++] = bytes;
        if (bytes > sizes->largest) sizes->largest = bytes;
    }
}

/* One below, at and one above: each limit that can be queried, each that the arguments give, and each power
 * of two, which is what the others default to. A piece's boundary counts from the end of a prefix too. */
static inline struct sizes boundaries(int argc, char **argv) {
    struct sizes sizes = {0};
    long eager = eager_limit();
    add_around(&sizes, eager);
    add_around(&sizes, 2 * eager);
    add_around(&sizes, segment_limit());
    for (int i = 1; i < argc; i++) {
        long mark = atol(argv[i]);
        add_around(&sizes, mark);
        add_around(&sizes, mark + eager);
        add_around(&sizes, 3 * mark);
    }
    const char *largest = getenv("SUITE_LARGEST");
    for (long mark = 1; mark <= (largest ? atol(largest) : 2 * MIB); mark *= 2) add_around(&sizes, mark);
    return sizes;
}

/* Messages are slices of one pattern, which differ in content and alignment and cost nothing to make. */
enum { SLICES = 61 };

static inline unsigned char *new_slices(const struct sizes *sizes) {
    return new_pattern(sizes->largest + SLICES, 0);
}

/* Messages do not overtake, so after this rank 1 has seen what rank 0 sent, and rank 0 knows what rank 1
 * posted. */
static inline void meet(void) {
    MPI_Sendrecv(NULL, 0, MPI_BYTE, 1 - rank, 99, NULL, 0, MPI_BYTE, 1 - rank, 99, WORLD, MPI_STATUS_IGNORE);
}
