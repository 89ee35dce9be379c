/* What the stand-ins for file systems share. If SUITE_FILE_SYSTEM is set, each rank is a host of its own, and every
 * mount has that type. */
#include "check.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <ifaddrs.h>
#include <net/if.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

static const char *mount_type(void) { return getenv("SUITE_FILE_SYSTEM"); }
static int is_on(const char *type) { return mount_type() && !strcmp(mount_type(), type); }

/* Ranks share a host if they meet at one socket. Each has one interface, whose address is on loopback. */

int bind(int socket, __CONST_SOCKADDR_ARG address, socklen_t length) {
    int type = 0;
    getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type});
    if (!mount_type() || address.__sockaddr__->sa_family != AF_UNIX || type != SOCK_STREAM)
        return REAL(bind)(socket, address, length);
    /* The kernel picks a name for an address that has none. */
    return REAL(bind)(socket, address, sizeof(sa_family_t));
}

int getifaddrs(struct ifaddrs **list) {
    static struct sockaddr_in6 address = {AF_INET6}, mask = {AF_INET6};
    static struct ifaddrs only = {NULL, "rail", IFF_UP | IFF_RUNNING, (void *)&address, (void *)&mask};
    if (!mount_type()) return REAL(getifaddrs)(list);
    inet_pton(AF_INET6, "::ffff:127.0.1.1", &address.sin6_addr);
    address.sin6_addr.s6_addr[15] += atoi(getenv("FERRY_RANK"));
    memset(&mask.sin6_addr, 0xff, 15);
    return *list = &only, 0;
}

void freeifaddrs(struct ifaddrs *list) {
    if (!mount_type()) REAL(freeifaddrs)(list);
}

static int open_mount_table(const char *path) {
    char *line = NULL;
    size_t room = 0;
    int copy = memfd_create("mounts", MFD_CLOEXEC);
    FILE *table = fopen(path, "r");
    while (getline(&line, &room, table) > 0) dprintf(copy, "%d 1 0:1 / / rw - %s server rw\n", atoi(line), mount_type());
    fclose(table), free(line), lseek(copy, 0, SEEK_SET);
    return copy;
}
