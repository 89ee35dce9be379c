/* Every collective against values that each rank works out alone, in every form, with empty, uneven and
 * gapped counts, in place and not. */
#include "check.h"

#include "forms.h"

enum { EVERYONE = 1000 };

/* The communicator. Ranks are known by an id, which is their rank in WORLD. */
static MPI_Comm comm;
static int inter, me, mates, first_mate, peers, first_peer;

/* The call being tried. Every rank draws the same features. */
static long trial, count;
static int root_id, in_place, varying, composes;
static MPI_Datatype gapped;
static MPI_Op composition;

static uint64_t mix(uint64_t a, uint64_t b, uint64_t c) {
    uint64_t x = (trial + 1) * 0x9E3779B97F4A7C15u ^ a * 0xC2B2AE3D27D4EB4Fu ^ b * 0x165667B19E3779F9u ^ c * 0xD6E8FEB86659FD93u;
    x = (x ^ x >> 31) * 0xBF58476D1CE4E5B9u;
    return x ^ x >> 29;
}

/* How many items go between two ranks, in either direction. */
static long items_between(int one, int other) {
    long choices[] = {0, count / 3, count, count + 1};
    return varying ? choices[mix(one + other, one * other, -1) % 4] : count;
}

/* Composes maps x -> ax + b, which is exact and associative but shows the order of its operands. */
static uint64_t compose(uint64_t left, uint64_t right) {
    uint32_t a = left >> 32 | 1, b = left, c = right >> 32 | 1, d = right;
    return (uint64_t)(a * c) << 32 | (uint32_t)(a * d + b);
}

static void compose_all(void *in, void *inout, int *length, MPI_Datatype *type) {
    uint64_t *left = in, *right = inout;
    for (long i = 0, stride = *type == gapped ? 2 : 1; i < *length * stride; i += stride)
        right[i] = compose(left[i], right[i]);
}

static uint64_t reduced(int first_id, int ids, long item) {
    uint64_t result = mix(first_id, EVERYONE, item);
    for (int id = first_id + 1; id < first_id + ids; id++)
        result = composes ? compose(result, mix(id, EVERYONE, item)) : result + mix(id, EVERYONE, item);
    return result;
}

/* A buffer beside what it must hold after the call, gaps and a guard included. */
struct buffer {
    uint64_t *words, *wanted;
    long length, stride;
    MPI_Datatype type;
    struct numbers counts, places;
};

static struct buffer new_buffer(long items, int has_gaps) {
    struct buffer buffer = {.stride = 1 + has_gaps, .type = has_gaps ? gapped : MPI_UINT64_T};
    buffer.length = items * buffer.stride + GUARD_BYTES / 8;
    buffer.words = (uint64_t *)new_blank(8 * buffer.length);
    buffer.wanted = (uint64_t *)new_blank(8 * buffer.length);
    return buffer;
}

static int any_gaps(int which) { return mix(rank, which, -2) % 3 == 0; }

/* A block for each peer. Varying blocks lie in reverse order, an item apart, in half of the trials. */
static struct buffer new_blocks(int with_id, int which) {
    struct buffer buffer = new_buffer(peers * (count + 2), any_gaps(which));
    int scattered = varying && mix(rank, which, -3) % 2;
    for (long i = 0, place = 0; i < peers; i++) {
        int peer = scattered ? peers - 1 - i : i;
        set_number(&buffer.counts, peer, items_between(first_peer + peer, with_id));
        set_number(&buffer.places, peer, place);
        place += buffer.counts.wide[peer] + scattered;
    }
    return buffer;
}

enum { GIVEN = 1, WANTED = 2, KEPT = GIVEN | WANTED };

static void put(struct buffer *buffer, int role, long place, long items, int from, int to) {
    for (long i = 0; i < items; i++) {
        if (role & GIVEN) buffer->words[(place + i) * buffer->stride] = mix(from, to, i);
        if (role & WANTED) buffer->wanted[(place + i) * buffer->stride] = mix(from, to, i);
    }
}

static void put_block(struct buffer *buffer, int role, int peer, int from, int to) {
    put(buffer, role, buffer->places.wide[peer], buffer->counts.wide[peer], from, to);
}

static void verify(struct buffer *buffer) {
    for (long i = 0; i < buffer->length; i++) CHECK_EQ(buffer->words[i], buffer->wanted[i]);
    free(buffer->words);
    free(buffer->wanted);
}

static int faces_root(void) { return root_id >= first_peer && root_id < first_peer + peers; }
static int root(void) { return faces_root() ? root_id - first_peer : rank == root_id ? MPI_ROOT : MPI_PROC_NULL; }
static void *unless_in_place(struct buffer *buffer, int applies) { return in_place && applies ? MPI_IN_PLACE : buffer->words; }

static void try_barrier(void) { IN_FORM(Barrier, Ibarrier, , comm); }

static void try_bcast(void) {
    struct buffer data = new_buffer(count, any_gaps(0));
    put(&data, rank == root_id ? KEPT : faces_root() ? WANTED : 0, 0, count, root_id, EVERYONE);
    RUN(Bcast, Ibcast, data.words, count, data.type, root(), comm);
    verify(&data);
}

static void try_gathering(int to_all) {
    int receives = to_all || rank == root_id;
    long own = items_between(rank, EVERYONE);
    struct buffer out = new_buffer(own, any_gaps(0)), in = new_blocks(EVERYONE, 1);
    put(&out, KEPT, 0, own, rank, EVERYONE);
    for (int peer = 0; peer < peers && receives; peer++)
        put_block(&in, in_place && peer == me ? KEPT : WANTED, peer, first_peer + peer, EVERYONE);
    void *from = unless_in_place(&out, receives), *counts = NUMBERS(in.counts), *places = NUMBERS(in.places);
    if (to_all && varying) RUN(Allgatherv, Iallgatherv, from, own, out.type, in.words, counts, places, in.type, comm);
    else if (to_all) RUN(Allgather, Iallgather, from, own, out.type, in.words, count, in.type, comm);
    else if (varying) RUN(Gatherv, Igatherv, from, own, out.type, in.words, counts, places, in.type, root(), comm);
    else RUN(Gather, Igather, from, own, out.type, in.words, count, in.type, root(), comm);
    verify(&out), verify(&in);
}

static void try_gather(void) { try_gathering(0); }
static void try_allgather(void) { try_gathering(1); }

static void try_scatter(void) {
    long own = items_between(rank, EVERYONE);
    struct buffer out = new_blocks(EVERYONE, 0), in = new_buffer(own, any_gaps(1));
    for (int peer = 0; peer < peers && rank == root_id; peer++) put_block(&out, KEPT, peer, rank, first_peer + peer);
    void *to = unless_in_place(&in, rank == root_id), *counts = NUMBERS(out.counts), *places = NUMBERS(out.places);
    if (faces_root() && to != MPI_IN_PLACE) put(&in, WANTED, 0, own, root_id, rank);
    if (varying) RUN(Scatterv, Iscatterv, out.words, counts, places, out.type, to, own, in.type, root(), comm);
    else RUN(Scatter, Iscatter, out.words, count, out.type, to, own, in.type, root(), comm);
    verify(&out), verify(&in);
}

static void try_alltoall(void) {
    struct buffer out = new_blocks(rank, 0), in = new_blocks(rank, 1);
    MPI_Datatype out_types[MOST_RANKS], in_types[MOST_RANKS];
    int typed = varying && mix(0, 0, -4) % 2;
    for (int peer = 0; peer < peers; peer++) {
        put_block(in_place ? &in : &out, in_place ? GIVEN : KEPT, peer, rank, first_peer + peer);
        put_block(&in, WANTED, peer, first_peer + peer, rank);
        out_types[peer] = out.type, in_types[peer] = in.type;
        if (typed) set_number(&out.places, peer, out.places.wide[peer] * 8 * out.stride);
        if (typed) set_number(&in.places, peer, in.places.wide[peer] * 8 * in.stride);
    }
    void *from = unless_in_place(&out, 1);
#define LISTED(buffer) NUMBERS(buffer.counts), NUMBERS(buffer.places)
    if (typed) RUN(Alltoallw, Ialltoallw, from, LISTED(out), out_types, in.words, LISTED(in), in_types, comm);
    else if (varying) RUN(Alltoallv, Ialltoallv, from, LISTED(out), out.type, in.words, LISTED(in), in.type, comm);
    else RUN(Alltoall, Ialltoall, from, count, out.type, in.words, count, in.type, comm);
    verify(&out), verify(&in);
}

/* A reduction's buffers. The receive buffer wants `items` of the result, from `first_item`. */
struct operands {
    struct buffer out, in;
    void *from;
    MPI_Op op;
};

static struct operands new_operands(long given, int receives, int ids, long first_item, long items) {
    int has_gaps = composes && mix(0, 0, -5) % 2;
    struct operands it = {new_buffer(given, has_gaps), new_buffer(given, has_gaps), NULL, composes ? composition : MPI_SUM};
    it.from = unless_in_place(&it.out, receives);
    put(it.from == MPI_IN_PLACE ? &it.in : &it.out, KEPT, 0, given, rank, EVERYONE);
    for (long i = 0; i < items && receives && ids; i++)
        it.in.wanted[i * it.in.stride] = reduced(first_peer, ids, first_item + i);
    return it;
}

static void try_reduce(void) {
    struct operands it = new_operands(count, rank == root_id, peers, 0, count);
    RUN(Reduce, Ireduce, it.from, it.in.words, count, it.in.type, it.op, root(), comm);
    verify(&it.out), verify(&it.in);
}

static void try_allreduce(void) {
    struct operands it = new_operands(count, 1, peers, 0, count);
    RUN(Allreduce, Iallreduce, it.from, it.in.words, count, it.in.type, it.op, comm);
    verify(&it.out), verify(&it.in);
}

static void try_scan(void) {
    int inclusive = varying;
    struct operands it = new_operands(count, 1, me + inclusive, 0, count);
    if (inclusive) RUN(Scan, Iscan, it.from, it.in.words, count, it.in.type, it.op, comm);
    else RUN(Exscan, Iexscan, it.from, it.in.words, count, it.in.type, it.op, comm);
    verify(&it.out), verify(&it.in);
}

static void try_reduce_scatter(void) {
    /* Two groups must give the same total. Varying shares move items from even ranks to odd ones. */
    long even = inter ? count * peers : count, first_item = 0;
    struct numbers shares;
    for (int mate = 0; mate < mates; mate++) {
        long moved = varying && (mate | 1) < mates ? mix(mate / 2, 0, -6) % (even + 1) : 0;
        set_number(&shares, mate, mate % 2 ? even + moved : even - moved);
        first_item += mate < me ? shares.wide[mate] : 0;
    }
    long own = shares.wide[me];
    struct operands it = new_operands(even * mates, 1, peers, first_item, own);
    if (varying) RUN(Reduce_scatter, Ireduce_scatter, it.from, it.in.words, NUMBERS(shares), it.in.type, it.op, comm);
    else RUN(Reduce_scatter_block, Ireduce_scatter_block, it.from, it.in.words, own, it.in.type, it.op, comm);
    /* In place, the standard leaves the rest of the buffer undefined. */
    if (in_place) it.in.length = own * it.in.stride;
    verify(&it.out), verify(&it.in);
}

static const struct {
    const char *name;
    void (*try)(void);
    int rooted, has_blocks;
} COLLECTIVES[] = {
    {"barrier", try_barrier, 0, 0},     {"bcast", try_bcast, 1, 0},
    {"gather", try_gather, 1, 1},       {"scatter", try_scatter, 1, 1},
    {"allgather", try_allgather, 0, 1}, {"alltoall", try_alltoall, 0, 1},
    {"reduce", try_reduce, 1, 0},       {"allreduce", try_allreduce, 0, 0},
    {"scan", try_scan, 0, 0},           {"reduce_scatter", try_reduce_scatter, 0, 1},
};

static void try_once(int which, long items, int root) {
    if (inter && COLLECTIVES[which].try == try_scan) return;
    trial++, count = items, root_id = root;
    uint64_t bits = mix(0, 0, -7);
    in_place = bits & 1 && !inter, varying = bits >> 1 & 1, composes = bits >> 2 & 1, large_counts = bits >> 3 & 1;
    form = (int[]){BLOCKING, BLOCKING, NONBLOCKING, PERSISTENT}[bits >> 4 & 3];
    CONTEXT("%s of %ld, root %d, form %d, large %d, in place %d, varying %d, composes %d", COLLECTIVES[which].name,
            count, root, form, large_counts, in_place, varying, composes);
    COLLECTIVES[which].try();
}

static void use(MPI_Comm which, int split) {
    CHECK(ranks <= MOST_RANKS);
    comm = which, inter = split > 0;
    first_mate = rank < split ? 0 : split, mates = rank < split ? split : ranks - split, me = rank - first_mate;
    first_peer = rank < split ? split : 0, peers = inter ? ranks - mates : ranks;
}

/* Small jobs are quick, so they try more. */
static void try_small_counts(void) {
    static const long counts[] = {1, 0, 7, 33, 300};
    for (int which = 0; which < LENGTH(COLLECTIVES); which++) {
        int trials = ranks <= 3 ? 60 : ranks <= 8 ? 20 : 5;
        if (COLLECTIVES[which].rooted && trials < ranks) trials = ranks;
        for (int i = 0; i < trials; i++) try_once(which, counts[(i + i / 15) % LENGTH(counts)], i % ranks);
    }
}

static void small(void) {
    use(WORLD, 0);
    try_small_counts();
}

/* Several pieces of every pipeline. On few ranks, more than the shared area holds. */
static void large(void) {
    use(WORLD, 0);
    long items = ranks <= 3 ? 150001 : 40001;
    for (int which = 1; which < LENGTH(COLLECTIVES); which++)
        for (int i = 0; i < 2; i++) try_once(which, COLLECTIVES[which].has_blocks ? items / ranks : items, i * (ranks - 1));
}

static void between_groups(void) {
    for (int split = 1; split < ranks; split += ranks / 2) {
        MPI_Comm group, both;
        MPI_Comm_split(WORLD, rank < split, rank, &group);
        MPI_Intercomm_create(group, 0, WORLD, rank < split ? split : 0, 0, &both);
        use(both, split);
        try_small_counts();
        MPI_Comm_free(&both);
        MPI_Comm_free(&group);
    }
}

int main(int argc, char **argv) {
    static const struct check_case cases[] = {CASE(small), CASE(large), CASE(between_groups)};
    start();
    MPI_Type_create_resized(MPI_UINT64_T, 0, 16, &gapped);
    MPI_Type_commit(&gapped);
    MPI_Op_create(compose_all, 0, &composition);
    run_cases(cases, LENGTH(cases), argv + 1, argc - 1);
    MPI_Type_free(&gapped);
    MPI_Op_free(&composition);
    return finish();
}
