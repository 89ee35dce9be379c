/* For the symbols that an ABI has besides the table's. The generated part of a front comes first, and defines FERRY_ABI
 * and the ABI's integer constants, with FERRY_ for MPI_. */

int ferry_unsupported(long abi, const char *call);

/* A program that binds an extension must still load, although Ferry lacks it. */
#define UNSUPPORTED(name) \
    int name(void) { return ferry_unsupported(FERRY_ABI, #name); }

/* Ferry takes no pointers to a GPU's memory. */
#define ANSWER_NO(name) \
    int name(void) { return 0; }
