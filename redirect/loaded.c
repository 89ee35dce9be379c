#include "loaded.h"

#include "text.h"

#ifdef __x86_64__
enum { STATIC_TLS_RELOCATION = R_X86_64_TPOFF64, COPY_RELOCATION = R_X86_64_COPY };
#else
enum { STATIC_TLS_RELOCATION = R_AARCH64_TLS_TPREL, COPY_RELOCATION = R_AARCH64_COPY };
#endif

static size_t dynamic_entry(const struct link_map *object, long tag) {
    for (const Elf64_Dyn *entry = object->l_ld; entry && entry->d_tag; entry++)
        if (entry->d_tag == tag) return entry->d_un.d_val;
    return 0;
}

/* The loader has added the base, unless the dynamic section is read-only. */
static const void *table(const struct link_map *object, long tag) {
    size_t address = dynamic_entry(object, tag);
    return (void *)(address < object->l_addr ? address + object->l_addr : address);
}

/* The flag would do, but only some linkers set it, and only on libraries. */
bool uses_static_tls(const struct link_map *object) {
    if (dynamic_entry(object, DT_FLAGS) & DF_STATIC_TLS) return true;
    const Elf64_Rela *relocations = table(object, DT_RELA);
    size_t count = dynamic_entry(object, DT_RELASZ) / sizeof *relocations;
    for (size_t i = dynamic_entry(object, DT_RELACOUNT); i < count; i++)
        if (ELF64_R_TYPE(relocations[i].r_info) == STATIC_TLS_RELOCATION) return true;
    return false;
}

static const char *find_among(const struct link_map *object, long tag, long size_tag, const char *start) {
    const Elf64_Rela *relocations = table(object, tag);
    const Elf64_Sym *symbols = table(object, DT_SYMTAB);
    const char *names = table(object, DT_STRTAB);
    for (size_t i = 0, count = dynamic_entry(object, size_tag) / sizeof *relocations; i < count; i++) {
        const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
        bool is_import = symbol->st_shndx == SHN_UNDEF || ELF64_R_TYPE(relocations[i].r_info) == COPY_RELOCATION;
        if (is_import && ELF64_ST_BIND(symbol->st_info) != STB_WEAK && after(names + symbol->st_name, start))
            return names + symbol->st_name;
    }
    return NULL;
}

const char *find_import(const struct link_map *object, const char *start) {
    return find_among(object, DT_JMPREL, DT_PLTRELSZ, start) ?: find_among(object, DT_RELA, DT_RELASZ, start);
}
