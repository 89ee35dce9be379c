/* Facts about a program or library that the loader has mapped. */
#pragma once

#include <link.h>
#include <stdbool.h>

/* Whether the object needs thread-local variables to be in each thread's static block. */
bool uses_static_tls(const struct link_map *object);

/* A symbol whose name starts so, and which the object needs from another. Null if it has none. */
const char *find_import(const struct link_map *object, const char *start);
