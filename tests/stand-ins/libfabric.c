/* Offers libfabric's tcp provider under the name in STAND_IN_PROVIDER, with that provider's rules. See labs/stand-in.
 *
 *   cxi    Two adapters. Each posted buffer is mapped unless the cache has it, which a packet may not need. The cache needs
 *          a monitor, and keeps FI_MR_CACHE_MAX_COUNT buffers. Unless matching is hybrid, 64 ranks share 16,384 entries.
 *   efa    It needs version 1.18 of the interface for RDMA, and local buffers registered.
 *   opx    No domain opens without a monitor, or with STAND_IN_NO_USERFAULTFD. psm2 is offered too, unless STAND_IN_ALONE.
 *   psm3   It is offered after tcp, and needs the job's UUID and PSM3_HAL=verbs.
 *
 * No provider may cache the program's memory, unless the user has chosen the monitor. With STAND_IN_VERBOSE, each rank
 * prints the domain that it opens. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COPY(pointer) ((typeof(pointer))memcpy(malloc(sizeof *(pointer)), pointer, sizeof *(pointer)))

/* Keeps an object's table of functions in `real`, and gives the object a copy to change. */
#define PATCH(table, real) (real = (table), (table) = COPY(table))

/* The tcp provider's own description, and the provider whose domain is open. */
static struct fi_info *tcp;
static const char *opened;

/* libfabric reads its variables once, as it starts. */
static int user_chose_monitor, has_monitor, is_hybrid, has_expected_receives;
static long most_cached;

static void require(int rule, const char *otherwise) {
    if (rule) return;
    fprintf(stderr, "FAILED on rank %s, by the stand-in for %s: %s\n", getenv("FERRY_RANK"), getenv("STAND_IN_PROVIDER"), otherwise);
    _exit(1);
}

static int is_set_to(const char *name, const char *value) { return getenv(name) && !strcmp(getenv(name), value); }

__attribute__((constructor)) static void note_the_users_monitor(void) {
    user_chose_monitor = is_set_to("FI_MR_CACHE_MONITOR", "userfaultfd") || is_set_to("FI_MR_CACHE_MONITOR", "kdreg2");
}

static void read_variables(void) {
    has_monitor = !is_set_to("FI_MR_CACHE_MONITOR", "disabled") && !getenv("STAND_IN_NO_USERFAULTFD");
    is_hybrid = is_set_to("FI_CXI_RX_MATCH_MODE", "hybrid") || is_set_to("FI_CXI_RX_MATCH_MODE", "software");
    has_expected_receives = !is_set_to("FI_OPX_TID", "0") || !is_set_to("FI_OPX_TID_DISABLE", "1");
    most_cached = getenv("FI_MR_CACHE_MAX_COUNT") ? atol(getenv("FI_MR_CACHE_MAX_COUNT")) : 1024;
}

/* cxi's cache. Nothing leaves it, as nothing does that is in use. */

static struct { const char *start, *end; } cache[1024];
static long cached;

enum mapping { FOUND, CACHED, UNCACHED };

static enum mapping map(const void *buffer, size_t bytes) {
    const char *start = buffer, *end = start + bytes;
    for (long i = 0; i < cached; i++)
        if (cache[i].start <= start && end <= cache[i].end) return FOUND;
    if (!has_monitor || cached == most_cached || cached == 1024) return UNCACHED;
    cache[cached].start = start, cache[cached++].end = end;
    return CACHED;
}

static void map_packet(const void *buffer, size_t bytes) {
    require(map(buffer, bytes) != UNCACHED, "a packet costs two calls of the driver");
}

static void map_payload(const void *buffer, size_t bytes) {
    require(map(buffer, bytes) != CACHED || user_chose_monitor, "the program's memory is cached, and may go stale");
}

/* cxi's endpoint. */

static struct fi_ops_msg *real_msg;
static struct fi_ops_tagged *real_tagged;
static struct fi_ops_mr *real_mr;

static ssize_t post_receive(struct fid_ep *endpoint, void *buffer, size_t bytes, void *desc, fi_addr_t from, void *context) {
    /* A buffer is posted again as soon as it has been used, so each one holds an entry. */
    static void *buffers[16384 / 64];
    static int count;
    int i = 0;
    while (i < count && buffers[i] != buffer) i++;
    if (i == count && !is_hybrid) buffers[count++] = buffer;
    require(count < 16384 / 64, "64 such ranks would use up the match entries, and hang");
    map_packet(buffer, bytes);
    return real_msg->recv(endpoint, buffer, bytes, desc, from, context);
}

static ssize_t post_send(struct fid_ep *endpoint, const void *buffer, size_t bytes, void *desc, fi_addr_t to, void *context) {
    map_packet(buffer, bytes);
    return real_msg->send(endpoint, buffer, bytes, desc, to, context);
}

static ssize_t receive_tagged(struct fid_ep *endpoint, void *buffer, size_t bytes, void *desc, fi_addr_t from, uint64_t tag,
                              uint64_t ignored, void *context) {
    map_payload(buffer, bytes);
    return real_tagged->recv(endpoint, buffer, bytes, desc, from, tag, ignored, context);
}

static ssize_t send_tagged(struct fid_ep *endpoint, const void *buffer, size_t bytes, void *desc, fi_addr_t to, uint64_t tag,
                           void *context) {
    map_payload(buffer, bytes);
    return real_tagged->send(endpoint, buffer, bytes, desc, to, tag, context);
}

static int register_memory(struct fid *domain, const void *buffer, size_t bytes, uint64_t access, uint64_t offset, uint64_t key,
                           uint64_t flags, struct fid_mr **region, void *context) {
    if (access & (FI_REMOTE_READ | FI_REMOTE_WRITE)) map_payload(buffer, bytes);
    else map(buffer, bytes);
    return real_mr->reg(domain, buffer, bytes, access, offset, key, flags, region, context);
}

/* Opening. The tcp provider accepts only its own description. */

static struct fi_ops_domain *real_domain;
static struct fi_ops_fabric *real_fabric;

/* RxM crashes if it is closed just after a packet has come. */
static int stay_open(struct fid *endpoint) { return 0; }

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **endpoint, void *context) {
    int result = real_domain->endpoint(domain, tcp, endpoint, context);
    if (result) return result;
    ((*endpoint)->fid.ops = COPY((*endpoint)->fid.ops))->close = stay_open;
    if (strcmp(opened, "cxi")) return 0;
    /* The endpoint maps buffers of its own, for unexpected messages. */
    static char overflow[3];
    for (int i = 0; i < 3; i++) map(overflow + i, 1);
    PATCH((*endpoint)->msg, real_msg), PATCH((*endpoint)->tagged, real_tagged);
    (*endpoint)->msg->recv = post_receive, (*endpoint)->msg->send = post_send;
    (*endpoint)->tagged->recv = receive_tagged, (*endpoint)->tagged->send = send_tagged;
    return 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain, void *context) {
    opened = info->fabric_attr->prov_name;
    if (!strcmp(opened, "opx")) {
        if (!has_monitor) return -FI_ENOMEM;
        require(!has_expected_receives || user_chose_monitor, "the program's memory is cached, and may go stale");
    }
    if (!strcmp(opened, "psm3")) require(getenv("FI_PSM3_UUID") && is_set_to("PSM3_HAL", "verbs"), "it may use sockets, or meet other jobs");
    if (!strcmp(opened, "efa")) require(info->fabric_attr->api_version >= FI_VERSION(1, 18), "RDMA is off");
    if (getenv("STAND_IN_VERBOSE")) printf("opened %s %s\n", opened, info->domain_attr->name), fflush(stdout);
    int result = real_fabric->domain(fabric, tcp, domain, context);
    if (result) return result;
    PATCH((*domain)->ops, real_domain)->endpoint = open_endpoint;
    if (!strcmp(opened, "cxi")) PATCH((*domain)->mr, real_mr)->reg = register_memory;
    return 0;
}

static typeof(&fi_fabric) real_fi_fabric;
static int stand_in_fi_fabric(struct fi_fabric_attr *attributes, struct fid_fabric **fabric, void *context) {
    int result = real_fi_fabric(tcp->fabric_attr, fabric, context);
    if (!result) PATCH((*fabric)->ops, real_fabric)->domain = open_domain;
    return result;
}

/* Offers. */

static struct fi_info *offer(char *provider, char *domain, int bus, uint32_t version, struct fi_info *next) {
    struct fi_info *info = COPY(tcp);
    info->next = next, info->fabric_attr = COPY(tcp->fabric_attr), info->domain_attr = COPY(tcp->domain_attr);
    info->fabric_attr->prov_name = provider, info->fabric_attr->api_version = version, info->domain_attr->name = domain;
    if (!strcmp(provider, "efa")) info->domain_attr->mr_mode |= FI_MR_LOCAL;
    struct fi_bus_attr place = {FI_BUS_PCI, {.pci = {.bus_id = bus}}};
    info->nic = COPY(&(struct fid_nic){.bus_attr = COPY(&place)});
    return info;
}

static typeof(&fi_version) real_fi_version;
static uint32_t stand_in_fi_version(void) { return FI_VERSION(1, 22); }

static typeof(&fi_getinfo) real_fi_getinfo;
static int stand_in_fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
                               const struct fi_info *hints, struct fi_info **list) {
    if (!tcp) {
        read_variables();
        int result = real_fi_getinfo(version < real_fi_version() ? version : real_fi_version(), node, service, flags, hints, &tcp);
        if (result) return result;
        while (tcp && tcp->addr_format != FI_SOCKADDR_IN) tcp = tcp->next;
        require(tcp && !strcmp(tcp->domain_attr->name, "lo"), "the tcp provider is not on loopback");
    }
    char *name = getenv("STAND_IN_PROVIDER");
    struct fi_info *rest = NULL;
    if (!strcmp(name, "cxi")) rest = offer("cxi", "cxi0", 0xc0, version, offer("cxi", "cxi1", 0xc1, version, NULL));
    if (!strcmp(name, "efa")) rest = offer("efa", "efa_0-rdm", 0xc0, version, NULL);
    if (!strcmp(name, "psm3")) rest = offer("psm3", "irdma0", 0xc0, version, NULL);
    if (!strcmp(name, "opx")) {
        rest = getenv("STAND_IN_ALONE") ? NULL : offer("psm2", "hfi1_0", 0xc0, version, NULL);
        rest = offer("opx", "hfi1_0", 0xc0, version, rest);
    }
    *list = offer("tcp", "lo", 0, version, rest);
    return 0;
}

/* The offers share their parts. */
static void stand_in_fi_freeinfo(struct fi_info *list) {}

/* With no RDMA in the kernel, libibverbs cannot tell that pinned pages are safe from fork. */
static int stand_in_ibv_is_fork_initialized(void) { return IBV_FORK_UNNEEDED; }

void *dlvsym(void *library, const char *name, const char *version) {
    void *found = ((typeof(&dlvsym))dlsym(RTLD_NEXT, "dlvsym"))(library, name, version);
    if (!strcmp(name, "fi_version")) return stand_in_fi_version;
    if (!strcmp(name, "fi_getinfo")) return real_fi_version = dlsym(library, "fi_version"), real_fi_getinfo = found, stand_in_fi_getinfo;
    if (!strcmp(name, "fi_fabric")) return real_fi_fabric = found, stand_in_fi_fabric;
    if (!strcmp(name, "fi_freeinfo")) return stand_in_fi_freeinfo;
    return strcmp(name, "ibv_is_fork_initialized") ? found : stand_in_ibv_is_fork_initialized;
}
