/* A stand-in for the client of a network file system, whose server is the real disk. It is off unless
 * SUITE_FILE_SYSTEM names a mount type. Each rank is then a host of its own, with a cache as lazy as that type allows:
 *
 *   type       writes back   drops its cache at      O_DIRECT   remembers look-ups
 *   nfs        whole pages   fadvise                 works      until the folder is revalidated
 *   fuse       whole pages   fadvise                 works      failed ones, for 0.1 s
 *   beegfs     exact bytes   a sync or a close       ignored    no
 *   any other  whole pages   an open                 refused    no
 *
 * Record locks are the server's, but the type `lockless` refuses them.
 * Writes reach the server at a sync, and on nfs and beegfs at a close. The size is remembered with the pages, and on
 * nfs and fuse until a forced statx. It takes the place of the C library's calls that the MPI library makes. A test's
 * own open(), read() and write() go to the server. */
#include "file/hosts.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <sys/stat.h>

enum { PAGE = 4096, BUCKETS = 1024, MOST = 1024 };

struct page {
    struct page *next;
    off_t start;
    unsigned char bytes[PAGE], is_dirty[PAGE];
};

/* `server` stays open, so the inode's number is not used again. */
static struct cached_file {
    ino_t inode;
    int server;
    off_t size;
    struct page *pages[BUCKETS];
} cached_files[MOST / 8], *file_of[MOST];
static char is_direct[MOST];

/* What a name last meant: a file, or none. */
static struct lookup {
    char path[300];
    struct cached_file *file;
    double time;
    int is_refuted;
} lookups[MOST / 8];
/* Whether a folder's time fails to show that a file was made in it. */
static int within_one_tick;
/* Whether a sync is slow to reach the server. */
static int is_far;
/* Whether another rank of this host makes each file just before an exclusive open does, and removes it just after. */
static int has_rival;

static pthread_mutex_t client_mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static void release_client(int *held) { pthread_mutex_unlock(&client_mutex); }
#define HOLD_CLIENT __attribute__((cleanup(release_client), unused)) int held = pthread_mutex_lock(&client_mutex)

static int uses_page_cache(void) { return is_on("nfs") || is_on("fuse"); }
static struct cached_file *cached(int descriptor) { return descriptor >= 0 && descriptor < MOST ? file_of[descriptor] : NULL; }

/* The cache. */

static off_t size_on_server(struct cached_file *file) { return lseek(file->server, 0, SEEK_END); }

static struct page *page_at(struct cached_file *file, off_t offset) {
    struct page **bucket = &file->pages[offset / PAGE % BUCKETS], *page = *bucket;
    while (page && page->start != offset / PAGE * PAGE) page = page->next;
    if (page) return page;
    page = calloc(1, sizeof *page);
    page->next = *bucket, page->start = offset / PAGE * PAGE;
    CHECK(syscall(SYS_pread64, file->server, page->bytes, PAGE, page->start) >= 0);
    return *bucket = page;
}

static void write_back(struct cached_file *file) {
    for (int bucket = 0; bucket < BUCKETS; bucket++)
        for (struct page *page = file->pages[bucket]; page; page = page->next) {
            if (!memchr(page->is_dirty, 1, PAGE)) continue;
            if (!is_on("beegfs")) memset(page->is_dirty, 1, file->size - page->start < PAGE ? file->size - page->start : PAGE);
            for (long at = 0, end; at < PAGE; at = end + 1) {
                for (end = at; end < PAGE && page->is_dirty[end]; end++) page->is_dirty[end] = 0;
                if (end > at) CHECK_EQ(syscall(SYS_pwrite64, file->server, page->bytes + at, end - at, page->start + at), end - at);
            }
        }
}

/* Gives whether dirty ones are left. */
static int drop_clean_pages(struct cached_file *file) {
    int left = 0;
    for (int bucket = 0; bucket < BUCKETS; bucket++)
        for (struct page **link = &file->pages[bucket], *page; (page = *link);)
            if (memchr(page->is_dirty, 1, PAGE)) link = &page->next, left = 1;
            else *link = page->next, free(page);
    return left;
}

static void forget(struct cached_file *file) {
    if (!drop_clean_pages(file)) file->size = size_on_server(file);
}

static ssize_t move_bytes(struct cached_file *file, unsigned char *bytes, size_t count, off_t offset, int writes) {
    if (!writes && offset + (off_t)count > file->size) count = offset < file->size ? file->size - offset : 0;
    for (size_t done = 0, part; done < count; done += part) {
        struct page *page = page_at(file, offset + done);
        size_t at = (offset + done) % PAGE;
        part = count - done < PAGE - at ? count - done : PAGE - at;
        if (writes) memcpy(page->bytes + at, bytes + done, part), memset(page->is_dirty + at, 1, part);
        else memcpy(bytes + done, page->bytes + at, part);
    }
    return count;
}

/* Names. */

static struct lookup *lookup_of(const char *path) {
    struct lookup *lookup = lookups;
    while (*lookup->path && strcmp(lookup->path, path)) lookup++;
    return lookup;
}

static int is_denied(const char *path) {
    struct lookup *lookup = lookup_of(path);
    return *lookup->path && !lookup->file && !lookup->is_refuted && (is_on("nfs") || (is_on("fuse") && MPI_Wtime() < lookup->time + 0.1));
}

static void remember(const char *path, struct cached_file *file) {
    struct lookup *lookup = lookup_of(path);
    CHECK(lookup < lookups + LENGTH(lookups) - 1 && strlen(path) < sizeof lookup->path);
    strcpy(lookup->path, path), lookup->file = file, lookup->time = MPI_Wtime(), lookup->is_refuted = 0;
}

static const char *name_of(int descriptor) {
    static char path[32];
    return sprintf(path, "/proc/self/fd/%d", descriptor), path;
}

static struct cached_file *attach(int descriptor) {
    struct stat facts;
    struct cached_file *file = cached_files;
    if (fstat(descriptor, &facts) || !S_ISREG(facts.st_mode)) return NULL;
    while (file->inode && file->inode != facts.st_ino) file++;
    CHECK(file < cached_files + LENGTH(cached_files) - 1 && descriptor < MOST);
    if (!file->inode) {
        file->inode = facts.st_ino, file->size = facts.st_size;
        file->server = open(name_of(descriptor), O_RDWR);
        if (file->server < 0) file->server = dup(descriptor);
    }
    if (!uses_page_cache() && !is_on("beegfs")) forget(file);
    is_direct[descriptor] = 0;
    return file_of[descriptor] = file;
}

/* The C library's calls. */

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int permissions = flags & O_CREAT ? va_arg(rest, int) : 0;
    va_end(rest);
    /* The MPI library opens its own files as it starts, and later only in /proc. */
    int is_named = strncmp(path, "/proc/", 6);
    if (!mount_type() || rank < 0 || flags & O_PATH) return REAL(open64)(path, flags, permissions);
    if (strstr(path, "/mountinfo")) return open_mount_table(path);
    if (!is_named && !strstr(path, "/fd/")) return REAL(open64)(path, flags, permissions);
    HOLD_CLIENT;
    if (!(flags & O_CREAT) && is_denied(path)) return errno = ENOENT, -1;
    struct cached_file *known = is_on("nfs") && !(flags & O_EXCL) ? lookup_of(path)->file : NULL;
    struct stat facts;
    if (known && fstat(known->server, &facts) == 0 && facts.st_nlink == 0) known = NULL;
    if (has_rival && flags & O_EXCL) return errno = EEXIST, -1;
    int descriptor = REAL(open64)(known ? name_of(known->server) : path, flags, permissions), error = errno;
    struct cached_file *file = descriptor >= 0 ? attach(descriptor) : NULL;
    if (is_named && (file || (descriptor < 0 && error == ENOENT))) remember(path, file);
    /* The server has refused to make it, so the host no longer believes that there is none. */
    if (descriptor < 0 && error == EEXIST && is_denied(path)) lookup_of(path)->is_refuted = 1;
    return errno = error, descriptor;
}

int unlink(const char *path) {
    HOLD_CLIENT;
    return is_denied(path) ? errno = ENOENT, -1 : REAL(unlink)(path);
}

int statx(int from, const char *path, int flags, unsigned mask, struct statx *facts) {
    if (REAL(statx)(from, path, flags, mask, facts)) return -1;
    HOLD_CLIENT;
    int is_forced = flags & AT_STATX_FORCE_SYNC;
    if (is_forced && is_on("nfs") && S_ISDIR(facts->stx_mode) && !within_one_tick) {
        /* Entries that stay must be in a row. */
        struct lookup *kept = lookups, *one;
        for (one = lookups; *one->path; one++)
            if (strncmp(one->path, path, strlen(path)) || strrchr(one->path, '/') != one->path + strlen(path)) *kept++ = *one;
        memset(kept, 0, (one - kept) * sizeof *one);
    }
    struct cached_file *file = cached(from);
    if (file && is_forced && uses_page_cache()) write_back(file), file->size = size_on_server(file);
    if (file) facts->stx_size = file->size;
    return 0;
}

int fcntl(int descriptor, int command, ...) {
    va_list rest;
    va_start(rest, command);
    long argument = va_arg(rest, long);
    va_end(rest);
    struct cached_file *file = cached(descriptor);
    if (file && command == F_SETFL) {
        if (!uses_page_cache() && !is_on("beegfs")) return errno = EINVAL, -1;
        return is_direct[descriptor] = argument & O_DIRECT && uses_page_cache(), 0;
    }
    if (file && is_on("lockless") && command >= F_OFD_GETLK && command <= F_OFD_SETLKW) return errno = ENOLCK, -1;
    int result = REAL(fcntl)(descriptor, command, argument);
    if (file && command == F_DUPFD_CLOEXEC && result >= 0) file_of[result] = file, is_direct[result] = is_direct[descriptor];
    return result;
}

static void detach(int descriptor) {
    if (!cached(descriptor)) return;
    HOLD_CLIENT;
    if (is_on("nfs") || is_on("beegfs")) write_back(file_of[descriptor]);
    if (is_on("beegfs")) forget(file_of[descriptor]);
}

int dup3(int from, int to, int flags) {
    detach(to);
    if (cached(from)) file_of[to] = file_of[from], is_direct[to] = is_direct[from];
    return REAL(dup3)(from, to, flags);
}

int close(int descriptor) {
    detach(descriptor);
    if (cached(descriptor)) file_of[descriptor] = NULL;
    return REAL(close)(descriptor);
}

ssize_t pread64(int descriptor, void *bytes, size_t count, off_t offset) {
    struct cached_file *file = cached(descriptor);
    if (!file) return REAL(pread64)(descriptor, bytes, count, offset);
    if (is_direct[descriptor] && is_on("nfs")) {
        /* The reply is padded to four bytes, and lands in the buffer as it is. */
        ssize_t found = REAL(pread64)(descriptor, bytes, count, offset);
        for (size_t at = found; at < count && at % 4; at++) ((char *)bytes)[at] = 0;
        return found;
    }
    HOLD_CLIENT;
    if (!is_direct[descriptor]) return move_bytes(file, bytes, count, offset, 0);
    return offset < file->size ? REAL(pread64)(descriptor, bytes, count, offset) : 0;
}

ssize_t pwrite64(int descriptor, const void *bytes, size_t count, off_t offset) {
    struct cached_file *file = cached(descriptor);
    if (!file) return REAL(pwrite64)(descriptor, bytes, count, offset);
    HOLD_CLIENT;
    if (offset + (off_t)count > file->size) file->size = offset + count;
    /* Like the real ones, it does not hold long writes back. */
    if (is_direct[descriptor] || (is_on("beegfs") && count >= MIB / 2)) {
        write_back(file), drop_clean_pages(file);
        return REAL(pwrite64)(descriptor, bytes, count, offset);
    }
    return move_bytes(file, (void *)bytes, count, offset, 1);
}

int fdatasync(int descriptor) {
    struct cached_file *file = cached(descriptor);
    if (!file) return REAL(fdatasync)(descriptor);
    if (is_far) usleep(5000);
    HOLD_CLIENT;
    write_back(file);
    if (is_on("beegfs")) forget(file);
    return 0;
}

int posix_fadvise(int descriptor, off_t offset, off_t count, int advice) {
    struct cached_file *file = cached(descriptor);
    if (!file) return REAL(posix_fadvise)(descriptor, offset, count, advice);
    HOLD_CLIENT;
    if (advice == POSIX_FADV_DONTNEED && uses_page_cache()) drop_clean_pages(file);
    return 0;
}

int ftruncate64(int descriptor, off_t size) {
    struct cached_file *file = cached(descriptor);
    HOLD_CLIENT;
    if (file) write_back(file), drop_clean_pages(file), file->size = size;
    return REAL(ftruncate64)(descriptor, size);
}
