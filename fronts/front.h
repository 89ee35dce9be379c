/* For the symbols that an ABI has besides the table's. The generated part of a front comes first, and defines FERRY_ABI
 * and the ABI's integer constants, with FERRY_ for MPI_. */

#include <stdint.h>
#include <stdlib.h>

#include "relay.h"

/* Declares own_NAME as this front's MPI_NAME. */
#define OWN(name, ...) int own_##name(__VA_ARGS__) __asm__(".Lown_MPI_" #name) __attribute__((visibility("hidden")))

/* A Fortran library stores the addresses of its own sentinels here. */
void *MPI_F_STATUS_IGNORE, *MPI_F_STATUSES_IGNORE, *MPI_F08_STATUS_IGNORE, *MPI_F08_STATUSES_IGNORE;

int ferry_unsupported(long abi, const char *call);

/* A program that binds an extension must still load, although Ferry lacks it. */
#define UNSUPPORTED(name) \
    int name(void) { return ferry_unsupported(FERRY_ABI, #name); }

/* Ferry takes no pointers to a GPU's memory. */
#define ANSWER_NO(name) \
    int name(void) { return 0; }
