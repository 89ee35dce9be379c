/* Makes Soft-RoCE keep the limits of the driver that STAND_IN_DRIVER names. See labs/stand-in.
 *
 *   mlx5    A send queue is pinned. It has as many entries as asked for, of 192 bytes and the inline data in blocks of
 *           64, and is rounded up to a power of two. Queues may take what Ferry's buffers leave of `ulimit -l`.
 *   few-qps A process is refused more than STAND_IN_QUEUE_PAIRS connections, if that is set. A device states that it has
 *           STAND_IN_MAX_QP queue pairs, if that is.
 *   irdma   As on an E810, there are no shared receive queues, though the device states their length.
 *
 * STAND_IN_NETWORK names a network namespace that the rank enters as it opens its adapters. A rank that has met its host
 * in another namespace is then a second host with the first one's addresses. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static int is(const char *driver) { return !strcmp(getenv("STAND_IN_DRIVER"), driver); }

static size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

static size_t pinned;
static int connections;

/* A queue pair's context, which Ferry does not use, holds what it pins. */
static typeof(&ibv_create_qp) real_create_qp;
static struct ibv_qp *create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *wanted) {
    if (wanted->qp_type != IBV_QPT_RC) return real_create_qp(domain, wanted);
    size_t entry = round_up(192 + round_up(4 + wanted->cap.max_inline_data, 16), 64), bytes = 4096;
    while (bytes < entry * wanted->cap.max_send_wr) bytes *= 2;
    struct rlimit limit;
    getrlimit(RLIMIT_MEMLOCK, &limit);
    const char *most = getenv("STAND_IN_QUEUE_PAIRS");
    if (is("mlx5") && pinned + bytes > limit.rlim_cur / 4 * 3) return errno = ENOMEM, NULL;
    if (is("few-qps") && most && connections >= atoi(most)) return errno = ENOMEM, NULL;
    wanted->qp_context = (void *)bytes;
    struct ibv_qp *pair = real_create_qp(domain, wanted);
    if (pair) pinned += bytes, connections++;
    return pair;
}

static typeof(&ibv_destroy_qp) real_destroy_qp;
static int destroy_qp(struct ibv_qp *pair) {
    if (pair->qp_type == IBV_QPT_RC) pinned -= (size_t)pair->qp_context, connections--;
    return real_destroy_qp(pair);
}

static typeof(&ibv_query_device) real_query_device;
static int query_device(struct ibv_context *context, struct ibv_device_attr *limits) {
    int error = real_query_device(context, limits);
    if (getenv("STAND_IN_MAX_QP")) limits->max_qp = atoi(getenv("STAND_IN_MAX_QP"));
    return error;
}

/* libfabric links to this one. */
struct ibv_srq *ibv_create_srq(struct ibv_pd *domain, struct ibv_srq_init_attr *wanted) {
    if (is("irdma")) return errno = EOPNOTSUPP, NULL;
    return ((typeof(&ibv_create_srq))dlsym(dlopen("libibverbs.so.1", RTLD_NOW), "ibv_create_srq"))(domain, wanted);
}

static void enter_network(const char *path) {
    int network = open(path, O_RDONLY);
    if (setns(network, CLONE_NEWNET) || close(network)) abort();
}

void *dlvsym(void *library, const char *name, const char *version) {
    void *found = ((typeof(&dlvsym))dlsym(RTLD_NEXT, "dlvsym"))(library, name, version);
    if (!strcmp(name, "ibv_get_device_list") && getenv("STAND_IN_NETWORK")) enter_network(getenv("STAND_IN_NETWORK"));
    if (!strcmp(name, "ibv_create_qp")) return real_create_qp = found, create_qp;
    if (!strcmp(name, "ibv_destroy_qp")) return real_destroy_qp = found, destroy_qp;
    if (!strcmp(name, "ibv_query_device") && is("few-qps")) return real_query_device = found, query_device;
    return strcmp(name, "ibv_create_srq") ? found : ibv_create_srq;
}
