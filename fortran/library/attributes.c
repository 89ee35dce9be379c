/* Attribute values and keys.
 *
 * The standard has C see a value that Fortran set as a pointer to it, and Fortran see a value that C set as an
 * address. So each value from Fortran gets a cell, and the cell's address is what the C library stores. A C callback
 * may copy that address anywhere, so cells are never freed, and equal values share one. */

#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "convert.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *cells_by_value, *cells_by_address, *closures;

static int by_value(const void *a, const void *b) { return memcmp(a, b, sizeof(MPI_Aint)); }
static int by_address(const void *a, const void *b) { return memcmp(&a, &b, sizeof a); }
static int by_closure(const void *a, const void *b) { return memcmp(a, b, sizeof(Closure)); }

/* The tree's copy of the item. The caller holds the lock. */
static void *intern(const void *item, size_t size, void **tree, int (*order)(const void *, const void *)) {
    void **node = tfind(item, tree, order);
    if (!node) node = allocated(tsearch(memcpy(allocated(malloc(size)), item, size), tree, order));
    return *node;
}

static bool points_to_int(int key) {
    return key == MPI_TAG_UB || key == MPI_HOST || key == MPI_IO || key == MPI_WTIME_IS_GLOBAL || key == MPI_APPNUM ||
           key == MPI_LASTUSEDCODE || key == MPI_UNIVERSE_SIZE || key == MPI_WIN_DISP_UNIT ||
           key == MPI_WIN_CREATE_FLAVOR || key == MPI_WIN_MODEL;
}

/* MPICH's predefined keys are one more in Fortran than in C. */
int c_key(int key) {
#if MPICH_ABI
    if (key > 0 && (points_to_int(key - 1) || key - 1 == MPI_WIN_BASE || key - 1 == MPI_WIN_SIZE)) return key - 1;
#endif
    return key;
}

void *c_attribute(MPI_Aint value) {
    pthread_mutex_lock(&lock);
    void *cell = intern(&value, sizeof value, &cells_by_value, by_value);
    allocated(tsearch(cell, &cells_by_address, by_address));
    pthread_mutex_unlock(&lock);
    return cell;
}

MPI_Aint fortran_attribute(int key, void *value) {
    if (points_to_int(key)) return *(int *)value;
    pthread_mutex_lock(&lock);
    bool is_cell = tfind(value, &cells_by_address, by_address);
    pthread_mutex_unlock(&lock);
    return is_cell || key == MPI_WIN_SIZE ? *(MPI_Aint *)value : (MPI_Aint)value;
}

Closure *lasting_closure(const Closure *closure) {
    pthread_mutex_lock(&lock);
    Closure *kept = intern(closure, sizeof *closure, &closures, by_closure);
    pthread_mutex_unlock(&lock);
    return kept;
}
