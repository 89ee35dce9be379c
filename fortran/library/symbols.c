#define _GNU_SOURCE
#include "symbols.h"

#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The table that the dynamic section has under the tag, or null. */
static const void *table(ElfW(Addr) base, const ElfW(Dyn) *dynamic, ElfW(Sxword) tag) {
    for (; dynamic->d_tag != DT_NULL; dynamic++) {
        /* The loader has added the base, unless the section is read-only. */
        if (dynamic->d_tag == tag) return (void *)(dynamic->d_un.d_ptr + (dynamic->d_un.d_ptr < base ? base : 0));
    }
    return NULL;
}

/* The number of symbols, which a GNU hash table gives only as the end of its last chain. */
static size_t hashed_symbols(const uint32_t *hash) {
    uint32_t bucket_count = hash[0], first = hash[1], filter_words = hash[2], last = 0;
    const uint32_t *buckets = hash + 4 + filter_words * (sizeof(ElfW(Addr)) / 4), *chains = buckets + bucket_count;
    for (uint32_t at = 0; at < bucket_count; at++)
        if (buckets[at] > last) last = buckets[at];
    if (last < first) return first;
    while (!(chains[last - first] & 1)) last++;
    return last + 1;
}

void visit_dynamic_symbols(ElfW(Addr) base, const ElfW(Dyn) *dynamic, SymbolVisitor *visit, void *context) {
    const ElfW(Sym) *symbols = table(base, dynamic, DT_SYMTAB);
    const char *names = table(base, dynamic, DT_STRTAB);
    const uint32_t *hash = table(base, dynamic, DT_HASH), *gnu_hash = table(base, dynamic, DT_GNU_HASH);
    size_t count = hash ? hash[1] : gnu_hash ? hashed_symbols(gnu_hash) : 0;
    for (size_t at = 0; at < count; at++) visit(names + symbols[at].st_name, &symbols[at], context);
}

/* The loader's name for a file may be relative to a folder that the process has left, so this asks the kernel. */
static int open_mapped_file(ElfW(Addr) address) {
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps) return -1;
    char *line = NULL, *path = NULL;
    for (size_t room = 0, start, end; !path && getline(&line, &room, maps) > 0;)
        if (sscanf(line, "%zx-%zx", &start, &end) == 2 && start <= address && address < end) path = strchr(line, '/');
    int file = path ? open(strsep(&path, "\n"), O_RDONLY | O_CLOEXEC) : -1;
    free(line);
    fclose(maps);
    return file;
}

static int fits(size_t offset, size_t bytes, size_t size) { return offset <= size && bytes <= size - offset; }

/* The loader never reads section headers, so they may be missing or wrong in a file that runs. */
static void visit_image(const char *image, size_t size, SymbolVisitor *visit, void *context) {
    const ElfW(Ehdr) *header = (const void *)image;
    if (size < sizeof *header || !fits(header->e_shoff, header->e_shnum * sizeof(ElfW(Shdr)), size)) return;
    const ElfW(Shdr) *sections = (const void *)(image + header->e_shoff);
    for (const ElfW(Shdr) *section = sections; section < sections + header->e_shnum; section++) {
        if (section->sh_type != SHT_SYMTAB || section->sh_link >= header->e_shnum) continue;
        const ElfW(Shdr) *names = &sections[section->sh_link];
        if (!fits(section->sh_offset, section->sh_size, size)) continue;
        if (!fits(names->sh_offset, names->sh_size, size)) continue;
        const ElfW(Sym) *symbols = (const void *)(image + section->sh_offset);
        for (size_t at = 0; at < section->sh_size / sizeof *symbols; at++)
            if (symbols[at].st_name < names->sh_size)
                visit(image + names->sh_offset + symbols[at].st_name, &symbols[at], context);
    }
}

void visit_file_symbols(ElfW(Addr) address, SymbolVisitor *visit, void *context) {
    int file = open_mapped_file(address);
    if (file < 0) return;
    size_t size = lseek(file, 0, SEEK_END);
    char *image = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    if (image == MAP_FAILED) return;
    visit_image(image, size, visit, context);
    munmap(image, size);
}
