/* Array sections. A count and a datatype describe a section as if its elements were side by side. */

#include <pthread.h>
#include <string.h>

#include "convert.h"

enum { MOST_DIMENSIONS = 15 };

static ptrdiff_t extent(const Descriptor *section, int dimension) {
    return section->dimensions[dimension].upper - section->dimensions[dimension].lower + 1;
}

static ptrdiff_t stride(const Descriptor *section, int dimension) {
    return section->dimensions[dimension].stride * (section->span ? section->span : (ptrdiff_t)section->element_size);
}

/* The size of a section that has gaps, and otherwise 0. An assumed-size array has no last extent, and no gaps. */
static size_t scattered_size(const Descriptor *section) {
    ptrdiff_t size = section->element_size;
    bool has_gaps = false;
    if (!section->base) return 0;
    for (int dimension = 0; dimension < section->rank; dimension++) {
        if (extent(section, dimension) <= 0) return 0;
        has_gaps |= extent(section, dimension) > 1 && stride(section, dimension) != size;
        size *= extent(section, dimension);
    }
    return has_gaps ? size : 0;
}

/* Moves the part that has `rank` dimensions and starts at `place`. Gives the end of its packed form. */
static char *move(const Descriptor *section, int rank, char *place, char *packed, int access) {
    if (rank == 0) {
        memcpy(access == READ ? packed : place, access == READ ? place : packed, section->element_size);
        return packed + section->element_size;
    }
    ptrdiff_t count = extent(section, rank - 1), step = stride(section, rank - 1);
    if (rank == 1 && step == (ptrdiff_t)section->element_size) {
        memcpy(access == READ ? packed : place, access == READ ? place : packed, count * step);
        return packed + count * step;
    }
    for (ptrdiff_t at = 0; at < count; at++) packed = move(section, rank - 1, place + at * step, packed, access);
    return packed;
}

static void unpack(Temporary *copy) {
    const Descriptor *section = copy->original;
    move(section, section->rank, section->base, (char *)copy->data, WRITE);
}

void *section_packed(Call *call, Descriptor *section, int access) {
    size_t size = scattered_size(section);
    if (!size) return section->base;
    char *copy = temporary(call, size, access & WRITE ? unpack : NULL, section, size);
    move(section, section->rank, section->base, copy, READ);
    return copy;
}

void *section_in_place(Call *call, Descriptor *section) {
    call->refused |= scattered_size(section) != 0;
    return section->base;
}

static void free_type(Temporary *type) { PMPI_Type_free((MPI_Datatype *)type->data); }

/* Room for a datatype that lasts for the call. An operation that has started keeps its own alive. */
static MPI_Datatype *temporary_type(Call *call) { return temporary(call, sizeof(MPI_Datatype), free_type, NULL, 0); }

static MPI_Datatype repeat(Call *call, MPI_Count count, MPI_Count step, MPI_Datatype item) {
    MPI_Datatype *type = temporary_type(call);
    PMPI_Type_create_hvector_c(count, 1, step, item, type);
    return *type;
}

/* The first `count` items of a section whose elements are whole items: some whole planes, then some whole columns, and
 * so on down to single items. */
static MPI_Datatype first_items(Call *call, const Descriptor *section, MPI_Count count, MPI_Datatype item,
                                MPI_Count item_size) {
    struct { MPI_Datatype type; MPI_Count items, step; } levels[MOST_DIMENSIONS + 1] = {{item, 1, item_size}};
    for (int level = 1; level <= section->rank; level++) {
        MPI_Count parts = level == 1 ? (MPI_Count)section->element_size / item_size : extent(section, level - 2);
        levels[level].type = repeat(call, parts, levels[level - 1].step, levels[level - 1].type);
        levels[level].items = parts * levels[level - 1].items;
        levels[level].step = stride(section, level - 1);
    }

    MPI_Datatype pieces[MOST_DIMENSIONS + 1];
    MPI_Count ones[MOST_DIMENSIONS + 1], places[MOST_DIMENSIONS + 1], place = 0;
    int used = 0;
    for (int level = section->rank; count > 0; count %= levels[level--].items) {
        MPI_Count whole = count / levels[level].items;
        if (!whole) continue;
        pieces[used] = repeat(call, whole, levels[level].step, levels[level].type);
        ones[used] = 1;
        places[used++] = place;
        place += whole * levels[level].step;
    }
    MPI_Datatype *type = temporary_type(call);
    PMPI_Type_create_struct_c(used, ones, places, pieces, type);
    PMPI_Type_commit(type);
    return *type;
}

Data section_typed(Call *call, Descriptor *section, MPI_Count count, MPI_Datatype datatype) {
    Data given = {c_buffer(section->base), count, datatype};
    MPI_Count size = scattered_size(section), lower, item_size, first, span;
    if (!size || count <= 0 || datatype == MPI_DATATYPE_NULL) return given;
    if (PMPI_Type_get_extent_c(datatype, &lower, &item_size)) return given;
    PMPI_Type_get_true_extent_c(datatype, &first, &span);

    bool tiles_elements = item_size > 0 && first >= 0 && first + span <= item_size && section->element_size % item_size == 0;
    if (!tiles_elements || count > size / item_size) {
        call->refused = true;
        return given;
    }
    return (Data){section->base, 1, first_items(call, section, count, datatype, item_size)};
}

static int error_code = MPI_ERR_BUFFER;

static void describe_error(void) {
    PMPI_Add_error_code(MPI_ERR_BUFFER, &error_code);
    PMPI_Add_error_string(error_code, "a buffer is an array section with gaps, which this call cannot take with that "
                                      "count and datatype; pass a contiguous array (MPI_ERR_BUFFER)");
}

int section_error(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, describe_error);
    return error_code;
}
