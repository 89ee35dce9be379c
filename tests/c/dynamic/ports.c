/* Ports, names and MPI_Comm_join, within one job and between two that are started apart. */
#include "family.h"
#include "../network/sockets.h"

static void halves(void) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm half, across;
    MPI_Comm_split(WORLD, rank % 2, 0, &half);
    if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port), MPI_Publish_name("halves", MPI_INFO_NULL, port);
    MPI_Barrier(WORLD);
    if (rank == 1) MPI_Lookup_name("halves", MPI_INFO_NULL, port);
    (rank % 2 ? MPI_Comm_connect : MPI_Comm_accept)(rank < 2 ? port : NULL, MPI_INFO_NULL, 0, half, &across);
    check_all_pairs(across, 8);
    MPI_Comm_disconnect(&across);
    if (rank == 0) MPI_Unpublish_name("halves", MPI_INFO_NULL, port), MPI_Close_port(port);
}

static void expect_refusal(const char *port, MPI_Info info, const char *phrase) {
    MPI_Comm across;
    int code = MPI_Comm_connect(port, info, 0, WORLD, &across);
    CHECK_CLASS(code, MPI_ERR_PORT);
    check_message(code, phrase);
}

static void errors(void) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm across;
    errors_return();
    MPI_Open_port(MPI_INFO_NULL, port);
    CHECK(strlen(port) < 256);
    CHECK_EQ(internet_sockets().off_loopback, 0);
    expect_refusal("nonsense", MPI_INFO_NULL, "not a name");
    expect_refusal(port, info_with("timeout", "0.05"), "did not come");
    /* The caller that gave up is still in the port's queue. */
    CHECK_CLASS(MPI_Comm_accept(port, info_with("timeout", "0.05"), 0, WORLD, &across), MPI_ERR_PORT);
    MPI_Close_port(port);
    expect_refusal(port, MPI_INFO_NULL, "closed");
    CHECK_CLASS(MPI_Close_port(port), MPI_ERR_PORT);
    CHECK_CLASS(MPI_Comm_accept(port, MPI_INFO_NULL, 0, WORLD, &across), MPI_ERR_PORT);
    CHECK_CLASS(MPI_Lookup_name("nobody", MPI_INFO_NULL, port), MPI_ERR_NAME);
    CHECK_CLASS(MPI_Unpublish_name("nobody", MPI_INFO_NULL, port), MPI_ERR_SERVICE);
    CHECK_CLASS(MPI_Comm_join(-1, &across), MPI_ERR_ARG);
}

/* For a short FERRY_CONNECT_TIMEOUT. */
static void nobody_accepts(void) {
    char port[MPI_MAX_PORT_NAME];
    errors_return();
    MPI_Open_port(MPI_INFO_NULL, port);
    expect_refusal(port, MPI_INFO_NULL, "FERRY_CONNECT_TIMEOUT");
    MPI_Close_port(port);
}

/* Rank 1 comes to rank 0's port with silence, nonsense and a wrong secret, and only then as it should. */
static void strangers(void) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm across;
    if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, WORLD);
    if (rank > 1) return;
    if (rank == 1) {
        int number, sockets[100];
        CHECK_EQ(sscanf(port, "ferry/%*[^/]/%*[^/]/%d", &number), 1);
        struct sockaddr_in address = {AF_INET, htons(number), {htonl(INADDR_LOOPBACK)}, {0}};
        for (int i = 0; i < LENGTH(sockets); i++) {
            sockets[i] = socket(AF_INET, SOCK_STREAM, 0);
            CHECK(connect(sockets[i], (struct sockaddr *)&address, sizeof address) == 0);
            if (i % 10 == 0) send(sockets[i], "GET / HTTP/1.0\r\n\r\n", 18, MSG_NOSIGNAL);
        }
        char *wrong = strdup(port);
        wrong[10] = wrong[10] == '0' ? '1' : '0';
        errors_return();
        int code = MPI_Comm_connect(wrong, MPI_INFO_NULL, 0, MPI_COMM_SELF, &across);
        CHECK_CLASS(code, MPI_ERR_PORT);
        check_message(code, "another secret");
        free(wrong);
    }
    CHECK_EQ((rank ? MPI_Comm_connect : MPI_Comm_accept)(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &across), 0);
    check_all_pairs(across, 8);
    MPI_Comm_disconnect(&across);
}

/* Also joins rank 0 of each side by a socket, which is the program's again afterwards. */
static void talk(MPI_Comm across, int is_server) {
    check_all_pairs(across, 300 * KIB);
    if (rank == 0) {
        struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
        socklen_t length = sizeof address;
        int line = socket(AF_INET, SOCK_STREAM, 0);
        if (is_server) {
            CHECK(!bind(line, (struct sockaddr *)&address, length) && !listen(line, 1));
            CHECK(!getsockname(line, (struct sockaddr *)&address, &length));
            MPI_Send(&address, length, MPI_BYTE, 0, 0, across);
            line = accept(line, NULL, NULL);
        } else {
            MPI_Recv(&address, length, MPI_BYTE, 0, 0, across, MPI_STATUS_IGNORE);
            CHECK(!connect(line, (struct sockaddr *)&address, length));
        }
        MPI_Comm joined;
        char letter = 0;
        MPI_Comm_join(line, &joined);
        CHECK(write(line, "x", 1) == 1 && read(line, &letter, 1) == 1 && letter == 'x');
        check_all_pairs(joined, 8);
        MPI_Comm_disconnect(&joined);
    }
    MPI_Comm_disconnect(&across);
}

static MPI_Comm serve(void) {
    static char port[MPI_MAX_PORT_NAME];
    MPI_Comm across;
    if (rank == 0 && !*port) {
        MPI_Open_port(MPI_INFO_NULL, port);
        MPI_Publish_name("the/server", MPI_INFO_NULL, port);
        puts("open"), fflush(stdout);
    }
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, WORLD, &across);
    return across;
}

static MPI_Comm call(void) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm across;
    MPI_Lookup_name("the/server", MPI_INFO_NULL, port);
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, WORLD, &across);
    return across;
}

static void server(void) { talk(serve(), 1); }
static void client(void) { talk(call(), 0); }

/* For two hosts, which have no loopback in common to join over. */
static void remote_server(void) { check_all_pairs(serve(), 300 * KIB); }
static void remote_client(void) { check_all_pairs(call(), 300 * KIB); }

/* Long enough, both before and after connecting, for a false alarm of deadlock. */
static void slow_client(void) {
    usleep(2000000);
    MPI_Comm across = call();
    usleep(2000000);
    talk(across, 0);
}

static void dying_client(void) {
    call();
    usleep(100000);
    _exit(3);
}

/* It owes the server nothing more, so its death is its own affair. */
static void client_dying_later(void) {
    client();
    _exit(3);
}

RUN_CASES(CASE(halves), CASE(errors), CASE(nobody_accepts), CASE(strangers), CASE(server), CASE(client), CASE(slow_client),
          CASE(dying_client), CASE(client_dying_later), CASE(remote_server), CASE(remote_client))
