/* Attribute values and keys.
 *
 * The standard has C see a value that Fortran set as a pointer to it, and Fortran see a value that C set as an
 * address. So each value from Fortran gets a cell, and the cell's address is what the C library stores. The engine
 * keeps the cells, and frees each with the last attribute or key that has its address. */

#include <stdlib.h>
#include <string.h>

#include "convert.h"

void *ferry_make_cell(const void *words, size_t count);
bool ferry_is_cell(void *address);

static bool points_to_int(int key) {
    return key == MPI_TAG_UB || key == MPI_HOST || key == MPI_IO || key == MPI_WTIME_IS_GLOBAL || key == MPI_APPNUM ||
           key == MPI_LASTUSEDCODE || key == MPI_UNIVERSE_SIZE || key == MPI_WIN_DISP_UNIT ||
           key == MPI_WIN_CREATE_FLAVOR || key == MPI_WIN_MODEL || key == MPIX_FT;
}

/* MPICH's predefined keys are one more in Fortran than in C. */
int c_key(int key) {
#if MPICH_ABI
    if (key > 0 && (points_to_int(key - 1) || key - 1 == MPI_WIN_BASE || key - 1 == MPI_WIN_SIZE)) return key - 1;
#endif
    return key;
}

void *c_attribute(MPI_Aint value) { return ferry_make_cell(&value, 1); }

MPI_Aint fortran_attribute(int key, void *value) {
    if (points_to_int(key)) return *(int *)value;
    return key == MPI_WIN_SIZE || ferry_is_cell(value) ? *(MPI_Aint *)value : (MPI_Aint)value;
}

Closure *key_closure(const Closure *closure) { return ferry_make_cell(closure, sizeof *closure / sizeof(size_t)); }

Closure *lasting_closure(const Closure *closure) {
    return memcpy(allocated(malloc(sizeof *closure)), closure, sizeof *closure);
}
