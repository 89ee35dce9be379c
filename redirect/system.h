/* What the redirect needs of a C library. Linking one would load a second copy into every process. */
#include <stdbool.h>
#include <stddef.h>
#include <sys/syscall.h>

/* Gives a negated error number on failure. */
static inline long system_call(long number, long a, long b, long c, long d) {
#if defined(__x86_64__)
    register long fourth __asm__("r10") = d;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(fourth) : "rcx", "r11", "memory");
    return number;
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c, x3 __asm__("x3") = d;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
    return x0;
#else
#error Ferry runs on x86-64 and AArch64
#endif
}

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
