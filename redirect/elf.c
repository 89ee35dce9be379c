/* Reads facts from a library's file. */
#include "parts.h"

static long open_file(const char *path) {
    return system_call(SYS_openat, AT_FDCWD, (long)path, O_RDONLY | O_CLOEXEC, 0);
}

static void close_file(long file) { system_call(SYS_close, file, 0, 0, 0); }

static bool read_at(long file, size_t offset, void *to, long size) {
    return system_call(SYS_pread64, file, (long)to, size, offset) == size;
}

/* The first segment of a type. One that is loaded must also hold `address`. */
static bool find_segment(long file, unsigned type, size_t address, Elf64_Phdr *found) {
    Elf64_Ehdr header;
    if (!read_at(file, 0, &header, sizeof header) || !after((char *)header.e_ident, ELFMAG "\2")) return false;
    for (size_t i = 0; i < header.e_phnum; i++) {
        if (!read_at(file, header.e_phoff + i * sizeof *found, found, sizeof *found)) return false;
        if (found->p_type == type && (type != PT_LOAD || address - found->p_vaddr < found->p_filesz)) return true;
    }
    return false;
}

static bool find_soname(long file, char name[NAME_SIZE]) {
    Elf64_Phdr segment;
    if (!find_segment(file, PT_DYNAMIC, 0, &segment)) return false;
    size_t strings = 0, soname = 0;
    Elf64_Dyn entry;
    for (size_t at = segment.p_offset; read_at(file, at, &entry, sizeof entry) && entry.d_tag; at += sizeof entry) {
        if (entry.d_tag == DT_STRTAB) strings = entry.d_un.d_ptr;
        if (entry.d_tag == DT_SONAME) soname = entry.d_un.d_val;
    }
    size_t address = strings + soname;
    if (!soname || !find_segment(file, PT_LOAD, address, &segment)) return false;
    name[NAME_SIZE - 1] = 0;
    return read_at(file, address - segment.p_vaddr + segment.p_offset, name, NAME_SIZE - 1);
}

bool read_soname(const char *path, char name[NAME_SIZE]) {
    long file = open_file(path);
    if (file < 0) return false;
    bool found = find_soname(file, name);
    close_file(file);
    return found;
}

size_t read_tls_size(const char *path) {
    long file = open_file(path);
    if (file < 0) return 0;
    Elf64_Phdr segment;
    size_t size = find_segment(file, PT_TLS, 0, &segment) ? segment.p_memsz + segment.p_align : 0;
    close_file(file);
    return size;
}
