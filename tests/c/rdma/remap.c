/* A buffer gets new pages at its old address between two messages. A stale registration would send the old bytes,
 * or receive into the old pages. System calls are raw, so no hook in the C library could see them. */
#include "check.h"
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define BYTES (256 * KIB)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

static unsigned char *map(void *address, long bytes, int flags, int file) {
    long start = syscall(SYS_mmap, address, bytes, PROT_READ | PROT_WRITE, flags, file, 0L);
    CHECK(start != -1);
    return (unsigned char *)start;
}

static void exchange(unsigned char *buffer) {
    static long seed;
    seed++;
    if (rank == 0) fill_pattern(buffer, BYTES, seed), MPI_Send(buffer, BYTES, MPI_BYTE, 1, 0, WORLD);
    else MPI_Recv(buffer, BYTES, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK_PATTERN(buffer, BYTES, seed);
}

#define AROUND(change)                                       \
    do {                                                     \
        exchange(buffer);                                    \
        CHECK(change);                                       \
        exchange(buffer);                                    \
    } while (0)

static void unmap_and_map(void) {
    unsigned char *buffer = map(NULL, BYTES, ANONYMOUS, -1);
    AROUND(!syscall(SYS_munmap, buffer, BYTES) && map(buffer, BYTES, ANONYMOUS | MAP_FIXED, -1));
    AROUND(!munmap(buffer, BYTES) && map(buffer, BYTES, ANONYMOUS | MAP_FIXED, -1));
}

static void map_over(void) {
    unsigned char *buffer = map(NULL, BYTES, ANONYMOUS, -1);
    AROUND(map(buffer, BYTES, ANONYMOUS | MAP_FIXED, -1));
    AROUND(map(buffer + BYTES / 2, BYTES / 4, ANONYMOUS | MAP_FIXED, -1));
}

static int move(void *from, long bytes, void *to) {
    return syscall(SYS_mremap, from, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, to) == (long)to;
}

static void remap(void) {
    unsigned char *buffer = map(NULL, BYTES, ANONYMOUS, -1), *other = map(NULL, BYTES, ANONYMOUS, -1);
    AROUND(move(buffer, BYTES, other) && map(buffer, BYTES, ANONYMOUS | MAP_FIXED, -1));
    AROUND(move(other, BYTES / 2, buffer + BYTES / 2));
}

/* It fails if watching the buffer has split the mapping. */
static void grow_a_mapping_that_holds_the_buffer(void) {
    unsigned char *whole = map(NULL, 3 * BYTES, ANONYMOUS, -1);
    exchange(whole + BYTES);
    whole = mremap(whole, 3 * BYTES, 64 * BYTES, MREMAP_MAYMOVE);
    CHECK(whole != MAP_FAILED);
    exchange(whole + BYTES);
}

static void discard(void) {
    unsigned char *buffer = map(NULL, BYTES, ANONYMOUS, -1);
    AROUND(!syscall(SYS_madvise, buffer, BYTES, MADV_DONTNEED));
    AROUND(!syscall(SYS_madvise, buffer + BYTES / 2, BYTES / 4, MADV_DONTNEED));
}

/* The kernel reports no unmapping for this one, or for the next. */
static void truncate_a_shared_file(void) {
    int file = memfd_create("remap", 0);
    CHECK(file >= 0 && !ftruncate(file, BYTES));
    unsigned char *buffer = map(NULL, BYTES, MAP_SHARED, file);
    AROUND(!ftruncate(file, BYTES / 2) && !ftruncate(file, BYTES));
}

static void attach_a_segment(void) {
    unsigned char *buffer = map(NULL, BYTES, ANONYMOUS, -1);
    for (unsigned char *at = buffer + BYTES / 2; at >= buffer; at -= BYTES / 2) {
        int segment = shmget(IPC_PRIVATE, BYTES / 2, 0600);
        AROUND(shmat(segment, at, SHM_REMAP) == at && !shmctl(segment, IPC_RMID, NULL));
    }
}

static void free_and_allocate(void) {
    for (int round = 0; round < 4; round++) {
        unsigned char *buffer = malloc(BYTES);
        exchange(buffer);
        free(buffer);
    }
}

/* Pages that were never written are all the zero page, until the first write replaces them. */
static void send_untouched_pages(void) {
    unsigned char *buffer = map(NULL, BYTES, ANONYMOUS, -1);
    if (rank == 0) MPI_Send(buffer, BYTES, MPI_BYTE, 1, 0, WORLD);
    else MPI_Recv(buffer, BYTES, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK_EACH_BYTE(buffer, BYTES, 0);
    exchange(buffer);
}

/* A write would copy any page that the parent shared with a living child. */
static void write_after_a_fork(void) {
    unsigned char *buffer = map(NULL, BYTES, ANONYMOUS, -1);
    pid_t child;
    AROUND((child = fork()) > 0 || pause());
    CHECK(!kill(child, SIGKILL) && waitpid(child, NULL, 0) == child);
}

static void send_read_only_pages(void) {
    unsigned char *buffer = map(NULL, BYTES, ANONYMOUS, -1);
    if (rank == 0) {
        fill_pattern(buffer, BYTES, -7);
        CHECK(!mprotect(buffer, BYTES, PROT_READ));
        MPI_Send(buffer, BYTES, MPI_BYTE, 1, 0, WORLD);
    } else MPI_Recv(buffer, BYTES, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK_PATTERN(buffer, BYTES, -7);
}

RUN_CASES(CASE(unmap_and_map), CASE(map_over), CASE(remap), CASE(grow_a_mapping_that_holds_the_buffer),
          CASE(discard), CASE(truncate_a_shared_file), CASE(attach_a_segment), CASE(free_and_allocate),
          CASE(send_untouched_pages), CASE(write_after_a_fork), CASE(send_read_only_pages))
