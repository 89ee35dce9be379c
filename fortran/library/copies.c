/* Finds the sentinels in private copies of the common blocks.
 *
 * Every Fortran object file defines the blocks. The linker and the loader usually merge them with this library's, but
 * a plug-in opened with RTLD_LOCAL, or one linked with -Bsymbolic or a version script, may keep its own. So when an
 * argument lies in the static data of a loaded object, that object's symbols say whether it is a sentinel.
 *
 * `loaded` is touched only in callbacks of dl_iterate_phdr, which glibc runs under one recursive lock. `program` never
 * changes once it is published. */

#define _GNU_SOURCE
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "convert.h"
#include "sentinels.h"
#include "symbols.h"

/* Compilers align a common block at least this well. */
enum { BLOCK_ALIGNMENT = 16 };

#define PLACE(sentinel, block, offset) {sentinel, "MPI_" #sentinel, #block, offset, sizeof block##_},
static const struct Place {
    unsigned sentinel;
    const char *name, *block;
    size_t offset, block_size;
} PLACES[] = {COMMON_SENTINELS(PLACE)};
#define EACH_PLACE(place)                                                                                             \
    for (const struct Place *place = PLACES; place < PLACES + sizeof PLACES / sizeof *PLACES; place++)

typedef struct {
    uintptr_t address;
    unsigned sentinel;
} Found;

typedef struct {
    /* All that it has mapped, and where its zeroed data begins. */
    uintptr_t start, end, zeroed;
    uintptr_t base;
    const ElfW(Dyn) *dynamic;
    const char *name;
    bool is_program, is_scanned;
    /* What its symbols show. */
    bool calls_fortran_mpi, names_local_data;
    /* The sentinels whose blocks they name. */
    unsigned named;
    Found *found;
    size_t found_count;
} Object;

typedef struct {
    uintptr_t address;
    unsigned wanted, checked;
    /* The answers: the sentinels at the address, and one that may be there unseen, with its object's name. */
    unsigned found;
    const struct Place *suspect;
    const char *object;
} Query;

/* Sorted by address, and good for as long as the loader's count of changes stays the same. */
static struct {
    Object *objects;
    size_t count;
    unsigned long long changes;
} loaded;

static const Object *_Atomic program;

/* Whether the symbol is the block in any compiler's spelling. Link-time optimisation may add a suffix after a dot. */
static bool spells(const char *symbol, const char *block) {
    size_t length = strlen(block);
    if (strncasecmp(symbol, block, length)) return false;
    char next = symbol[length + strspn(symbol + length, "_")];
    return next == '\0' || next == '.';
}

/* Whether it is a procedure of a binding whose sentinels are in common blocks. C's names have mixed case. */
static bool is_fortran_procedure(const char *name) {
    bool is_one_case = !name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_")] ||
                       !name[strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")];
#if !STANDARD_ABI
    if (strcasestr(name, "_f08")) return false;
#endif
    return is_one_case && !strncasecmp(name, "mpi_", 4);
}

static void add_found(Object *object, uintptr_t address, unsigned sentinel) {
    object->found = allocated(realloc(object->found, (object->found_count + 1) * sizeof(Found)));
    object->found[object->found_count++] = (Found){address, sentinel};
}

static void note_symbol(const char *name, const ElfW(Sym) *symbol, void *context) {
    Object *object = context;
    bool is_defined = symbol->st_shndx != SHN_UNDEF;
    object->names_local_data |= symbol->st_info == ELF64_ST_INFO(STB_LOCAL, STT_OBJECT);
    if (strncasecmp(name, "mpi", 3)) return;
    object->calls_fortran_mpi |= !is_defined && is_fortran_procedure(name);
    EACH_PLACE(place) {
        if (!spells(name, place->block)) continue;
        object->named |= place->sentinel;
        if (!is_defined) continue;
        uintptr_t block = object->base + symbol->st_value;
        add_found(object, block + place->offset, place->sentinel);
        /* A header that declares default integers gives this layout when they have 8 bytes. */
        if (2 * place->offset < symbol->st_size) add_found(object, block + 2 * place->offset, place->sentinel);
    }
}

static void scan(Object *object) {
    int saved = errno;
    if (object->dynamic) visit_dynamic_symbols(object->base, object->dynamic, note_symbol, object);
    if (object->named != ALL_SENTINELS) visit_file_symbols(object->start, note_symbol, object);
    object->is_scanned = true;
    errno = saved;
}

/* The checked sentinel that the address looks like, in an object that has both hidden and stripped its blocks. */
static const struct Place *suspect(const Object *object, const Query *query) {
    if (!object->calls_fortran_mpi || object->named || object->names_local_data) return NULL;
    EACH_PLACE(place) {
        /* A program seldom hides symbols: more likely its linker dropped blocks that it never uses. */
        if (!(query->checked & place->sentinel) || (object->is_program && place->sentinel != IN_PLACE)) continue;
        uintptr_t block = query->address - place->offset;
        if (block % BLOCK_ALIGNMENT || block < object->zeroed || block + place->block_size > object->end) continue;
        if (!*(char *)query->address && (place->block_size < 8 || !*(uint64_t *)block)) return place;
    }
    return NULL;
}

static void answer(const Object *object, Query *query) {
    for (size_t at = 0; at < object->found_count; at++)
        if (object->found[at].address == query->address) query->found |= object->found[at].sentinel & query->wanted;
    query->suspect = suspect(object, query);
    query->object = object->is_program ? program_invocation_name : object->name;
}

static int add_object(struct dl_phdr_info *info, size_t size, void *unused) {
    Object object = {.start = UINTPTR_MAX, .base = info->dlpi_addr, .name = info->dlpi_name};
    object.is_program = !loaded.count;
    for (const ElfW(Phdr) *segment = info->dlpi_phdr; segment < info->dlpi_phdr + info->dlpi_phnum; segment++) {
        uintptr_t start = object.base + segment->p_vaddr;
        if (segment->p_type == PT_DYNAMIC) object.dynamic = (void *)start;
        if (segment->p_type != PT_LOAD) continue;
        if (start < object.start) object.start = start;
        object.zeroed = start + segment->p_filesz;
        object.end = start + segment->p_memsz;
    }
    loaded.objects = allocated(realloc(loaded.objects, (loaded.count + 1) * sizeof object));
    loaded.objects[loaded.count++] = object;
    return 0;
}

/* Orders an address against an object. An object begins with its address, so this also sorts objects. */
static int locate(const void *address, const void *object) {
    const Object *range = object;
    return *(uintptr_t *)address < range->start ? -1 : *(uintptr_t *)address >= range->end;
}

static void list_objects(void) {
    while (loaded.count) free(loaded.objects[--loaded.count].found);
    dl_iterate_phdr(add_object, NULL);
    qsort(loaded.objects, loaded.count, sizeof(Object), locate);
}

/* Runs once, with the loader's lock held. */
static int search_objects(struct dl_phdr_info *info, size_t size, void *context) {
    Query *query = context;
    if (loaded.changes != info->dlpi_adds + info->dlpi_subs) list_objects();
    loaded.changes = info->dlpi_adds + info->dlpi_subs;
    Object *object = bsearch(&query->address, loaded.objects, loaded.count, sizeof *object, locate);
    if (!object) return 1;
    if (object->is_program && !program) {
        Object *lasting = memcpy(allocated(malloc(sizeof *object)), object, sizeof *object);
        scan(lasting);
        program = lasting;
    }
    if (!object->is_program && !object->is_scanned) scan(object);
    answer(object->is_program ? program : object, query);
    return 1;
}

/* From version 2.35, glibc tells without a lock whether any object holds an address. */
extern int find_object(void *address, void *result) __asm__("_dl_find_object") __attribute__((weak));

unsigned copied_sentinels(const void *address, unsigned wanted, unsigned checked) {
    Query query = {(uintptr_t)address, wanted, checked};
    const Object *known = atomic_load_explicit(&program, memory_order_acquire);
    uint64_t unused[16];
    if (known && !locate(&query.address, known)) answer(known, &query);
    else if (!find_object || !find_object((void *)address, unused)) dl_iterate_phdr(search_objects, &query);
    if (query.suspect)
        stop(MPI_ERR_ARG,
             "cannot tell whether an argument is %s, because %s hides the Fortran common block %s_ and has no symbol "
             "table. Do not strip it, or export the symbols " BLOCK_PATTERNS " from it",
             query.suspect->name, query.object, query.suspect->block);
    return query.found;
}
