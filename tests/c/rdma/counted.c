/* Counts what the library asks of libibverbs, by standing in for the dlvsym that finds its functions. */
#include "check.h"
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <time.h>

static atomic_long posts, signalled, inlined, packet_bytes, direct_bytes, reposts, registrations, remote_access;
static atomic_long live_registrations, relaxed, connections, refuse_connections;

static int (*real_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
static int post_send(struct ibv_qp *pair, struct ibv_send_wr *request, struct ibv_send_wr **bad) {
    /* An empty packet is a probe, which only a slow run sends. */
    if (pair->qp_type == IBV_QPT_RC && request->num_sge > 0) {
        posts++;
        signalled += !!(request->send_flags & IBV_SEND_SIGNALED);
        inlined += !!(request->send_flags & IBV_SEND_INLINE);
        *(request->opcode == IBV_WR_SEND_WITH_IMM ? &packet_bytes : &direct_bytes) += request->sg_list->length;
    }
    return real_post_send(pair, request, bad);
}

/* Until `withhold_until`, the buffers that the library posts again do not reach the device. */
static atomic_long withhold_until;
static struct { struct ibv_srq *queue; uint64_t id; struct ibv_sge buffer; } withheld[512];
static int withheld_count;

static int (*real_post_receives)(struct ibv_srq *, struct ibv_recv_wr *, struct ibv_recv_wr **);
static int post_receives(struct ibv_srq *queue, struct ibv_recv_wr *first, struct ibv_recv_wr **bad) {
    reposts++;
    if (time(NULL) >= withhold_until) return real_post_receives(queue, first, bad);
    for (; first; first = first->next) withheld[withheld_count++] = (typeof(*withheld)){queue, first->wr_id, *first->sg_list};
    return 0;
}

static void post_withheld(void) {
    while (withheld_count && time(NULL) >= withhold_until) {
        typeof(*withheld) *one = &withheld[--withheld_count];
        struct ibv_recv_wr request = {.wr_id = one->id, .sg_list = &one->buffer, .num_sge = 1}, *bad;
        CHECK_EQ(real_post_receives(one->queue, &request, &bad), 0);
    }
}

/* Of the queue pairs that carry connection requests. The first `spoil_datagrams` that arrive are reported as too long. */
static struct ibv_qp *datagram_pairs[2];
static atomic_long datagrams_received, datagrams_posted, spoil_datagrams;

static int (*real_post_receive)(struct ibv_qp *, struct ibv_recv_wr *, struct ibv_recv_wr **);
static int post_receive(struct ibv_qp *pair, struct ibv_recv_wr *request, struct ibv_recv_wr **bad) {
    datagrams_posted++;
    return real_post_receive(pair, request, bad);
}

static int (*real_poll)(struct ibv_cq *, int, struct ibv_wc *);
static int poll_completions(struct ibv_cq *queue, int most, struct ibv_wc *found) {
    post_withheld();
    int count = real_poll(queue, most, found);
    for (int i = 0; i < count; i++) {
        if (found[i].status != IBV_WC_SUCCESS || found[i].opcode != IBV_WC_RECV) continue;
        /* Packets have immediate data, and datagrams none. */
        if (found[i].wc_flags & IBV_WC_WITH_IMM) continue;
        if (datagrams_received++ < spoil_datagrams) found[i].status = IBV_WC_LOC_LEN_ERR;
    }
    return count;
}

static struct ibv_context *(*real_open_device)(struct ibv_device *);
static struct ibv_context *open_device(struct ibv_device *device) {
    struct ibv_context *context = real_open_device(device);
    real_post_send = context->ops.post_send, context->ops.post_send = post_send;
    real_post_receives = context->ops.post_srq_recv, context->ops.post_srq_recv = post_receives;
    real_post_receive = context->ops.post_recv, context->ops.post_recv = post_receive;
    real_poll = context->ops.poll_cq, context->ops.poll_cq = poll_completions;
    return context;
}

static typeof(&ibv_reg_mr_iova2) real_reg_mr_iova2;
static struct ibv_mr *reg_mr_iova2(struct ibv_pd *domain, void *start, size_t bytes, uint64_t address, unsigned access) {
    relaxed += !!(access & IBV_ACCESS_RELAXED_ORDERING);
    registrations++;
    live_registrations++;
    remote_access |= access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
    return real_reg_mr_iova2(domain, start, bytes, address, access);
}

static int (*real_dereg_mr)(struct ibv_mr *);
static int dereg_mr(struct ibv_mr *region) {
    live_registrations--;
    return real_dereg_mr(region);
}

static struct ibv_qp *(*real_create_qp)(struct ibv_pd *, struct ibv_qp_init_attr *);
static struct ibv_qp *create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *wanted) {
    if (refuse_connections) return errno = ENOMEM, NULL;
    connections += wanted->qp_type == IBV_QPT_RC;
    struct ibv_qp *pair = real_create_qp(domain, wanted);
    if (wanted->qp_type == IBV_QPT_UD) datagram_pairs[!!datagram_pairs[0]] = pair;
    return pair;
}

static int (*real_modify_qp)(struct ibv_qp *, struct ibv_qp_attr *, int);

/* OLD_KERNEL stands for one that does not protect pinned pages from fork. */
static int (*real_is_fork_initialized)(void);
static int is_fork_initialized(void) { return getenv("OLD_KERNEL") ? IBV_FORK_DISABLED : real_is_fork_initialized(); }

/* The first FAILED_LOOKUPS searches for a neighbour's Ethernet address get no reply. */
static struct ibv_ah *(*real_create_ah)(struct ibv_pd *, struct ibv_ah_attr *);
static struct ibv_ah *create_ah(struct ibv_pd *domain, struct ibv_ah_attr *path) {
    static int failures;
    if (getenv("FAILED_LOOKUPS") && failures++ < atoi(getenv("FAILED_LOOKUPS"))) return errno = ETIMEDOUT, NULL;
    return real_create_ah(domain, path);
}

void *dlvsym(void *library, const char *name, const char *version) {
    void *found = ((typeof(&dlvsym))dlsym(RTLD_NEXT, "dlvsym"))(library, name, version);
#define STAND_IN(function) \
    if (!strcmp(name, "ibv_" #function)) return real_##function = found, function
    STAND_IN(open_device);
    STAND_IN(reg_mr_iova2);
    STAND_IN(dereg_mr);
    STAND_IN(create_qp);
    STAND_IN(create_ah);
    STAND_IN(is_fork_initialized);
    if (!strcmp(name, "ibv_modify_qp")) real_modify_qp = found;
    return found;
}

static void reset(void) {
    barrier_outside_mpi();
    posts = signalled = inlined = packet_bytes = direct_bytes = reposts = registrations = remote_access = 0;
    barrier_outside_mpi();
}

static void pass(unsigned char *buffer, long bytes) {
    if (rank == 0) MPI_Send(buffer, bytes, MPI_BYTE, 1, 0, WORLD);
    else MPI_Recv(buffer, bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
}

static void eager_sends(void) {
    enum { EACH = 32 };
    unsigned char *buffer = new_pattern(8 * KIB, 1);
    CHECK_EQ(connections, 0);
    CHECK_EQ(relaxed, 0);
    reset();
    for (int i = 0; i < EACH; i++) pass(buffer, 8), pass(buffer, 8 * KIB);
    CHECK_EQ(connections, 1);
    CHECK_EQ(registrations, 0);
    if (rank == 0) CHECK_EQ(posts, 2 * EACH);
    if (rank == 0) CHECK_EQ(inlined, EACH);
    CHECK(signalled <= 2 * EACH / 16 && reposts <= 2 * EACH / 16);
}

/* `exposer` is the rank whose buffer the other reads or writes. */
static void repeated(long bytes, int exposer, int access) {
    enum { TIMES = 4, RAILS = 2, PREFIX = 8 * KIB, HEADS = KIB };
    unsigned char *buffer = rank == 0 ? new_pattern(bytes, 2) : new_blank(bytes);
    reset();
    relaxed = 0;
    for (int i = 0; i < TIMES; i++) pass(buffer, bytes);
    CHECK_PATTERN(buffer, bytes, 2);
    CHECK_EQ(registrations, RAILS);
    CHECK_EQ(relaxed, RAILS);
    CHECK_EQ(remote_access, rank == exposer ? access : 0);
    CHECK_EQ(direct_bytes, rank == exposer ? 0 : TIMES * (bytes - PREFIX));
    CHECK(packet_bytes <= TIMES * ((rank == 0 ? PREFIX : 0) + HEADS));
}

static void repeated_read(void) { repeated(MIB - 1, 0, IBV_ACCESS_REMOTE_READ); }
static void repeated_write(void) { repeated(MIB, 1, IBV_ACCESS_REMOTE_WRITE); }

static void nothing_is_kept(void) {
    long before = live_registrations;
    unsigned char *buffer = new_pattern(MIB, 3);
    reset();
    pass(buffer, MIB);
    /* The receiver opens its buffer on both rails. The sender registers each piece on that piece's rail alone. */
    CHECK(registrations > 0 && registrations <= (rank == 0 ? MIB / (128 * KIB) : 2));
    MPI_Barrier(WORLD);
    CHECK_EQ(live_registrations, before);
}

static void nothing_is_registered(void) {
    unsigned char *buffer = rank == 0 ? new_pattern(256 * KIB, 4) : new_blank(256 * KIB);
    reset();
    pass(buffer, 256 * KIB);
    CHECK_PATTERN(buffer, 256 * KIB, 4);
    CHECK_EQ(registrations, 0);
}

static MPI_Win open_locked_window(long bytes, MPI_Info info) {
    MPI_Win win;
    void *part;
    MPI_Win_allocate(bytes, 1, info, WORLD, &part, &win);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
    reset();
    return win;
}

/* A put is cut into blocks, but its buffer is registered whole. */
static void repeated_put(void) {
    enum { BYTES = 256 * KIB, RAILS = 2 };
    unsigned char *buffer = new_pattern(BYTES, 5);
    MPI_Win win = open_locked_window(BYTES, MPI_INFO_NULL);
    for (int i = 0; i < 2 && rank == 0; i++) {
        MPI_Put(buffer, BYTES, MPI_BYTE, 1, 0, BYTES, MPI_BYTE, win);
        MPI_Win_flush(1, win);
    }
    CHECK_EQ(registrations, rank == 0 ? RAILS : 0);
    CHECK_EQ(relaxed, 0);
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
}

/* A flush reads one byte after a write or an atomic that stores, and none otherwise. */
static void reads_of_a_flush(void) {
    const int64_t one = 1;
    int64_t before;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "ferry_adapter_atomics", "true");
    MPI_Win win = open_locked_window(8, info);
    for (int turn = 0; turn < 4 && rank == 0; turn++) {
        CONTEXT("turn %d", turn);
        direct_bytes = 0;
        if (turn == 0) MPI_Put(&one, 1, MPI_INT64_T, 1, 0, 1, MPI_INT64_T, win);
        if (turn == 1) MPI_Get(&before, 1, MPI_INT64_T, 1, 0, 1, MPI_INT64_T, win);
        if (turn >= 2) MPI_Fetch_and_op(&one, &before, MPI_INT64_T, 1, 0, turn == 2 ? MPI_SUM : MPI_NO_OP, win);
        MPI_Win_flush(1, win);
        CHECK_EQ(direct_bytes, turn % 2 ? 8 : 9);
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    MPI_Info_free(&info);
}

static void out_of_queue_pairs(void) {
    refuse_connections = rank == 0;
    reset();
    pass(NULL, 0);
}

/* To the sender it is as if others took each buffer first. */
static void no_receive_buffer(void) {
    pass(NULL, 0);
    if (rank == 1) withhold_until = time(NULL) + 16;
    reset();
    for (int i = 0; i < 300; i++) pass(NULL, 0);
    CHECK(time(NULL) >= withhold_until);
}

static void failed_datagrams(void) {
    long posted_before = datagrams_posted;
    spoil_datagrams = 2;
    reset();
    pass(NULL, 0);
    CHECK(datagrams_received > spoil_datagrams);
    while (datagrams_posted - posted_before < datagrams_received) usleep(1000);
}

static void failed_datagram_pair(void) {
    for (int i = 0; i < 2; i++)
        CHECK_EQ(real_modify_qp(datagram_pairs[i], &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE), 0);
    reset();
    pass(NULL, 0);
}

RUN_CASES(CASE(failed_datagrams), CASE(failed_datagram_pair), CASE(no_receive_buffer),
          CASE(eager_sends), CASE(repeated_read), CASE(repeated_write), CASE(nothing_is_kept),
          CASE(nothing_is_registered), CASE(repeated_put), CASE(reads_of_a_flush), CASE(out_of_queue_pairs))
