/* The sockets of a job on one host. Run one case a job, since each needs ranks that have not talked yet. */
#include <netinet/tcp.h>
#include <errno.h>
#include <sys/resource.h>

#include "sockets.h"

static void none(void) {
    pass_round_the_ring();
    CHECK_EQ(internet_sockets().listening + internet_sockets().connected, 0);
}

static void on_first_use_and_on_loopback(void) {
    CHECK_EQ(internet_sockets().listening, 1);
    CHECK_EQ(internet_sockets().connected, 0);
    barrier_outside_mpi();
    pass_round_the_ring();
    /* Where two ranks called each other, the spare connection soon goes. */
    while (internet_sockets().connected != (ranks == 2 ? 1 : 2)) usleep(1000);
    CHECK_EQ(internet_sockets().off_loopback, 0);
    barrier_outside_mpi();
}

static int call_own_rank(struct sockaddr_in listener, const char *says) {
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(fd >= 0 && connect(fd, (struct sockaddr *)&listener, sizeof listener) == 0);
    CHECK_EQ(write(fd, says, strlen(says)), strlen(says));
    return fd;
}

static void strangers(void) {
    struct sockaddr_in listener = internet_sockets().listener;
    CHECK(listener.sin_port);
    char byte;
    close(call_own_rank(listener, ""));
    for (int i = 0; i < 200; i++) call_own_rank(listener, "");
    int http = call_own_rank(listener, "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
    CHECK(read(http, &byte, 1) == 0 || errno == ECONNRESET);
    barrier_outside_mpi();
    pass_round_the_ring();
}

static void use_up_descriptors(int soft_limit_only) {
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = 64;
    if (!soft_limit_only) limit.rlim_max = 64;
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    while (dup(0) >= 0) {}
}

/* Rank 1 calls rank 0. */
static void short_of_descriptors(int who, int soft_limit_only) {
    barrier_outside_mpi();
    if (rank == who) use_up_descriptors(soft_limit_only);
    barrier_outside_mpi();
    if (rank == 1) MPI_Send(NULL, 0, MPI_BYTE, 0, 0, WORLD);
    else MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
}

static void a_stranger_while_no_descriptor_is_left(void) {
    pass_round_the_ring();
    struct sockaddr_in listener = internet_sockets().listener;
    MPI_Bcast(&listener, sizeof listener, MPI_BYTE, 0, WORLD);
    barrier_outside_mpi();
    if (rank == 0) use_up_descriptors(0);
    MPI_Barrier(WORLD);
    for (int i = 0; i < 3 && rank == 1; i++) {
        char byte;
        int http = call_own_rank(listener, "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
        CHECK(read(http, &byte, 1) == 0 || errno == ECONNRESET);
    }
    MPI_Barrier(WORLD);
}

/* Rank 0 has room for `room` more descriptors when the crowd comes. With any, rank 2 then dials it for the first time. */
static void a_crowd_of_strangers(int room) {
    struct sockaddr_in listener = internet_sockets().listener;
    if (rank == 0) MPI_Ssend(&listener, sizeof listener, MPI_BYTE, 1, 0, WORLD);
    if (rank == 1) MPI_Recv(&listener, sizeof listener, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    barrier_outside_mpi();
    if (rank == 0) use_up_descriptors(0);
    for (int i = 0; i < room && rank == 0; i++) close(63 - i);
    barrier_outside_mpi();
    for (int i = 0; i < 600 && rank == 1; i++) call_own_rank(listener, i % 2 ? "" : "FERRY");
    barrier_outside_mpi();
    if (rank == 1 || (rank == 2 && room)) MPI_Send(NULL, 0, MPI_BYTE, 0, 0, WORLD);
    for (int from = 1; from < 2 + !!room && rank == 0; from++) MPI_Recv(NULL, 0, MPI_BYTE, from, 0, WORLD, MPI_STATUS_IGNORE);
    barrier_outside_mpi();
}

static void a_crowd_while_no_descriptor_is_left(void) { a_crowd_of_strangers(0); }
static void a_crowd_while_one_descriptor_is_left(void) { a_crowd_of_strangers(1); }

/* Even the descriptor that the library keeps in reserve is above this limit, so the stranger cannot be accepted. */
static void a_stranger_while_no_descriptor_can_be_freed(void) {
    pass_round_the_ring();
    struct sockaddr_in listener = internet_sockets().listener;
    MPI_Bcast(&listener, sizeof listener, MPI_BYTE, 0, WORLD);
    barrier_outside_mpi();
    if (rank == 0) CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){6, 6}) == 0);
    while (rank == 0 && dup(0) >= 0) {}
    MPI_Barrier(WORLD);
    if (rank == 1) call_own_rank(listener, "");
    for (int i = 0; i < 100; i++) MPI_Barrier(WORLD), usleep(1000);
}

static void no_descriptor_to_answer(void) { short_of_descriptors(0, 0); }
static void no_descriptor_to_call(void) { short_of_descriptors(1, 0); }
static void at_the_soft_limit(void) { short_of_descriptors(0, 1); }

/* The end of a stream of small messages arrives though its sender makes no further call. */
static void a_burst_before_computing(void) {
    pass_round_the_ring();
    for (int length = 1; length < 5000; length = 3 * length + 1) {
        for (int i = 0, got; i < length; i++) {
            if (rank == 0) MPI_Send(&i, 1, MPI_INT, 1, 0, WORLD);
            if (rank != 1) continue;
            MPI_Recv(&got, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
            CHECK_EQ(got, i);
        }
        barrier_outside_mpi();
    }
}

/* The kernel would send a held tail by itself after 200 ms, so the socket is asked whether it still holds one. */
static void a_burst_of_long_messages(void) {
    enum { LONGEST = 70000, BURST = 9 };
    static char bytes[LONGEST];
    pass_round_the_ring();
    for (int size = 9000; size < LONGEST; size += 4000) {
        for (int i = 0; i < BURST; i++) {
            bytes[size - 1] = rank == 0 ? i : -1;
            if (rank == 0) MPI_Send(bytes, size, MPI_BYTE, 1, 0, WORLD);
            if (rank != 1) continue;
            MPI_Recv(bytes, size, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
            CHECK_EQ(bytes[size - 1], i);
        }
        barrier_outside_mpi();
        for (int fd = 0; fd < 1024; fd++) {
            int is_corked;
            while (!getsockopt(fd, IPPROTO_TCP, TCP_CORK, &is_corked, &(socklen_t){sizeof(int)}) && is_corked) usleep(100);
        }
    }
}

/* The launcher sees nothing wrong, so it is for the peer to notice. */
static void a_connection_closed_under_a_living_rank(void) {
    pass_round_the_ring();
    barrier_outside_mpi();
    for (int fd = 0; fd < 1024 && rank == 1; fd++) {
        struct sockaddr_in peer = {0};
        socklen_t length = sizeof peer;
        if (!getpeername(fd, (struct sockaddr *)&peer, &length) && peer.sin_family == AF_INET) shutdown(fd, SHUT_WR);
    }
    MPI_Recv(NULL, 0, MPI_BYTE, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
}

RUN_CASES(CASE(none), CASE(on_first_use_and_on_loopback), CASE(strangers),
          CASE(a_stranger_while_no_descriptor_is_left), CASE(a_crowd_while_no_descriptor_is_left),
          CASE(a_crowd_while_one_descriptor_is_left), CASE(a_stranger_while_no_descriptor_can_be_freed),
          CASE(no_descriptor_to_answer),
          CASE(no_descriptor_to_call), CASE(at_the_soft_limit), CASE(a_burst_before_computing),
          CASE(a_burst_of_long_messages), CASE(a_connection_closed_under_a_living_rank))
