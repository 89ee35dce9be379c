/* What this process has open. */
#include <arpa/inet.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "check.h"

struct sockets {
    int listening, connected, off_loopback;
    /* Of the last that listens on loopback. */
    struct sockaddr_in listener;
};

static inline struct sockets internet_sockets(void) {
    struct sockets found = {0};
    for (int fd = 0; fd < 1024; fd++) {
        union { struct sockaddr any; struct sockaddr_in v4; struct sockaddr_in6 v6; } address = {0};
        socklen_t length = sizeof address, flag_length = sizeof(int);
        int listens = 0;
        if (getsockname(fd, &address.any, &length)) continue;
        if (address.any.sa_family != AF_INET && address.any.sa_family != AF_INET6) continue;
        CHECK(getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &flag_length) == 0);
        int on_loopback = address.any.sa_family == AF_INET && address.v4.sin_addr.s_addr == htonl(INADDR_LOOPBACK);
        found.listening += listens, found.connected += !listens, found.off_loopback += !on_loopback;
        if (listens && on_loopback) found.listener = address.v4;
    }
    return found;
}

static inline void pass_round_the_ring(void) {
    int got = -1, left = (rank + ranks - 1) % ranks;
    MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % ranks, 0, &got, 1, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK_EQ(got, left);
}
