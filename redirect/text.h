/* What the redirect needs for strings, since it has no C library. */
#pragma once

#include <stddef.h>

/* What follows `start` in `text`, if `text` starts with it. */
static inline const char *after(const char *text, const char *start) {
    while (*start)
        if (*text++ != *start++) return NULL;
    return text;
}

/* What follows the last `part` in `text`, if there is one. */
static inline const char *after_last(const char *text, const char *part) {
    const char *found = NULL;
    for (; *text; text++)
        if (after(text, part)) found = after(text, part);
    return found;
}

/* Copies what fits before `end`, terminates it, and gives the place of the terminator. */
static inline char *append(char *to, const char *end, const char *text) {
    while (*text && to + 1 < end) *to++ = *text++;
    *to = 0;
    return to;
}

/* The value of a variable, which is named with its `=`. Empty if it is unset. */
static inline const char *variable(char **environment, const char *name) {
    for (; *environment; environment++)
        if (after(*environment, name)) return after(*environment, name);
    return "";
}
