#define _GNU_SOURCE
#include <fcntl.h>
#include <link.h>
#include <unistd.h>

#include "loaded.h"
#include "system.h"
#include "text.h"

#define EXPORTED __attribute__((visibility("default")))

enum { NAME_SIZE = 64, PATH_SIZE = 4096 };

/* The name under which the library in a file is loaded. False if it has none, or is not there. */
bool read_soname(const char *path, char name[NAME_SIZE]);

/* The room that a library's thread-local variables take. */
size_t read_tls_size(const char *path);
