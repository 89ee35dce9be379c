#define _GNU_SOURCE
#include <fcntl.h>
#include <link.h>
#include <unistd.h>

#include "system.h"

#define EXPORTED __attribute__((visibility("default")))

enum { NAME_SIZE = 64, PATH_SIZE = 4096 };

/* The name under which the library in a file is loaded. False if it has none, or is not there. */
bool read_soname(const char *path, char name[NAME_SIZE]);

/* The room that a library's thread-local variables take. */
size_t read_tls_size(const char *path);

/* Whether the object needs thread-local variables to be in each thread's static block. */
bool uses_static_tls(const struct link_map *object);

/* A symbol whose name starts so, and which the object needs from another. Null if it has none. */
const char *find_import(const struct link_map *object, const char *start);
