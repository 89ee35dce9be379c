/* Derived types on either side of a message. */
#include <stddef.h>

#include "pair.h"

/* Runs of `run` bytes, each followed by `gap`. Odd lengths make every piece of a message end in mid-run. */
struct layout {
    int run, gap;
};
static const struct layout LAYOUTS[] = {{1, 0}, {7, 2}, {1001, 23}};

static size_t place(struct layout layout, size_t i) {
    return i / layout.run * (layout.run + layout.gap) + i % layout.run;
}

/* The buffer as it must be once the message is in it. */
static unsigned char *laid_out(struct layout layout, int bytes) {
    unsigned char *buffer = new_blank(place(layout, bytes));
    unsigned char *packed = new_pattern(bytes, bytes);
    int run = layout.gap ? layout.run : bytes;
    for (int i = 0; i < bytes; i += run) memcpy(buffer + place(layout, i), packed + i, run);
    free(packed);
    return buffer;
}

/* The type is freed while the request still needs it. */
static MPI_Request begin(int sends, void *buffer, struct layout layout, int bytes, int peer) {
    MPI_Datatype type;
    MPI_Request request;
    MPI_Type_vector(bytes / layout.run, layout.run, layout.run + layout.gap, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    if (sends) MPI_Isend(buffer, 1, type, peer, 0, WORLD, &request);
    else MPI_Irecv(buffer, 1, type, peer, 0, WORLD, &request);
    MPI_Type_free(&type);
    return request;
}

static void exchange(unsigned char *out, struct layout from, const unsigned char *want, struct layout to, int bytes,
                     int peer, int expected) {
    CONTEXT("%d bytes, runs of %d to %d, peer %d, expected %d", bytes, from.run, to.run, peer, expected);
    unsigned char *in = new_blank(place(to, bytes));
    MPI_Request requests[2];
    requests[0] = expected ? begin(0, in, to, bytes, peer) : begin(1, out, from, bytes, peer);
    round_trip();
    requests[1] = expected ? begin(1, out, from, bytes, peer) : begin(0, in, to, bytes, peer);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK_COPY(in, want, place(to, bytes) + GUARD_BYTES);
    free(in);
}

static void every_pair_of_layouts(void) {
    int sizes[] = {1001, 70 * 1001, large_size(600 * 1001) / 1001 * 1001};
    for (int size = 0; size < LENGTH(sizes); size++) {
        unsigned char *forms[3];
        for (int i = 0; i < 3; i++) forms[i] = laid_out(LAYOUTS[i], sizes[size]);
        for (int pair = 0; pair < 9; pair++)
            for (int variant = 0; variant < 4; variant++)
                exchange(forms[pair / 3], LAYOUTS[pair / 3], forms[pair % 3], LAYOUTS[pair % 3], sizes[size],
                         variant / 2 ? rank : 1 - rank, variant % 2);
        /* A send must have changed none of them. */
        for (int i = 0; i < 3; i++) {
            unsigned char *fresh = laid_out(LAYOUTS[i], sizes[size]);
            CHECK_COPY(forms[i], fresh, place(LAYOUTS[i], sizes[size]));
            free(forms[i]), free(fresh);
        }
    }
}

static void a_short_message_fills_part_of_a_type(void) {
    int cells[8] = {1, 2, 3, 4, 5, 6, 7, 8}, elements = -1;
    if (rank == SENDER) return (void)MPI_Send(cells + 5, 3, MPI_INT, RECEIVER, 1, WORLD);
    MPI_Datatype pairs;
    MPI_Status status;
    MPI_Type_vector(3, 2, 3, MPI_INT, &pairs);
    MPI_Type_commit(&pairs);
    MPI_Recv(cells, 1, pairs, SENDER, 1, WORLD, &status);
    CHECK(!memcmp(cells, (int[]){6, 7, 3, 8, 5, 6, 7, 8}, sizeof cells));
    CHECK_EQ(count_of(&status, pairs), MPI_UNDEFINED);
    MPI_Get_elements(&status, pairs, &elements);
    CHECK_EQ(elements, 3);
    MPI_Type_free(&pairs);
}

static void an_array_of_structures(void) {
    enum { COUNT = 30000 };
    static struct particle {
        char kind;
        double mass;
        short unsent;
        int id;
    } particles[COUNT];
    MPI_Datatype type;
    MPI_Aint offsets[] = {offsetof(struct particle, kind), offsetof(struct particle, mass),
                          offsetof(struct particle, id)};
    MPI_Type_create_struct(3, (int[]){1, 1, 1}, offsets, (MPI_Datatype[]){MPI_CHAR, MPI_DOUBLE, MPI_INT},
                           &type);
    MPI_Type_commit(&type);
    for (int i = 0; i < COUNT && rank == SENDER; i++)
        particles[i] = (struct particle){i % 100, i * 0.5, 9, -i};
    if (rank == SENDER) MPI_Send(particles, COUNT, type, RECEIVER, 2, WORLD);
    else MPI_Recv(particles, COUNT, type, SENDER, 2, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < COUNT && rank == RECEIVER; i++)
        CHECK(particles[i].kind == i % 100 && particles[i].mass == i * 0.5 && !particles[i].unsent &&
              particles[i].id == -i);
    MPI_Type_free(&type);
}

/* One run that does not start at the buffer's address, as LINPACK sends its panels. */
static void absolute_addresses(void) {
    FOR_EACH_SIZE(bytes) {
        unsigned char *buffer = rank == SENDER ? new_pattern(bytes, 3) : new_blank(bytes);
        MPI_Aint address;
        MPI_Datatype type;
        MPI_Get_address(buffer, &address);
        MPI_Type_create_struct(1, &bytes, &address, (MPI_Datatype[]){MPI_BYTE}, &type);
        MPI_Type_commit(&type);
        if (rank == SENDER) MPI_Send(MPI_BOTTOM, 1, type, RECEIVER, 3, WORLD);
        else MPI_Recv(MPI_BOTTOM, 1, type, SENDER, 3, WORLD, MPI_STATUS_IGNORE);
        CHECK_PATTERN(buffer, bytes, 3);
        MPI_Type_free(&type);
        free(buffer);
    }
}

static void an_empty_type(void) {
    MPI_Datatype empty;
    MPI_Status status;
    MPI_Type_contiguous(0, MPI_INT, &empty);
    MPI_Type_commit(&empty);
    MPI_Sendrecv(NULL, 5, empty, 1 - rank, 4, NULL, 5, empty, 1 - rank, 4, WORLD, &status);
    CHECK_EQ(count_of(&status, empty), 0);
    MPI_Type_free(&empty);
}

RUN_CASES(CASE(every_pair_of_layouts), CASE(a_short_message_fills_part_of_a_type),
          CASE(an_array_of_structures), CASE(absolute_addresses), CASE(an_empty_type))
