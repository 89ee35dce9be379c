/* Kernels for the floating-point formats that Rust lacks: long double and IEEE binary128.
 * Each computes out = a op b over len packed bytes, at any alignment, and out may be a or b. */
#include <float.h>
#include <stddef.h>
#include <string.h>

#if LDBL_MANT_DIG == 113
typedef long double quad;
#define LONG_DOUBLE_BYTES 16
#else
typedef __float128 quad;
#define LONG_DOUBLE_BYTES 10
#endif
typedef long double long_double;

enum { WIDTH = 16 };
_Static_assert(sizeof(long double) == WIDTH && sizeof(quad) == WIDTH, "both formats take 16 bytes");

#define INTERNAL __attribute__((visibility("hidden")))

#define KERNEL(name, size) \
    INTERNAL void ferry_##name(const char *a, const char *b, char *out, size_t len) { \
        for (; len >= (size); len -= (size), a += (size), b += (size), out += (size)) name(a, b, out); \
    }

#define REAL(type, name, result) \
    static inline void type##_##name(const char *a, const char *b, char *out) { \
        type x = load_##type(a), y = load_##type(b); \
        store_##type(out, result); \
    } \
    KERNEL(type##_##name, WIDTH)

/* A store zeroes the x87 format's padding, so that equal results are equal bytes. */
#define FORMAT(type, used) \
    static inline type load_##type(const char *from) { \
        type value; \
        memcpy(&value, from, WIDTH); \
        return value; \
    } \
    static inline void store_##type(char *to, type value) { \
        memcpy(to, &value, used); \
        memset(to + used, 0, WIDTH - used); \
    } \
    REAL(type, sum, x + y) \
    REAL(type, prod, x * y) \
    REAL(type, min, x < y ? x : y) \
    REAL(type, max, x > y ? x : y) \
    static inline void type##_complex_prod(const char *a, const char *b, char *out) { \
        type x = load_##type(a), xi = load_##type(a + WIDTH), y = load_##type(b), yi = load_##type(b + WIDTH); \
        store_##type(out, x * y - xi * yi); \
        store_##type(out + WIDTH, x * yi + xi * y); \
    } \
    KERNEL(type##_complex_prod, 2 * WIDTH)

FORMAT(long_double, LONG_DOUBLE_BYTES)
FORMAT(quad, WIDTH)

#define LOCATED(name, beats) \
    static inline void name(const char *a, const char *b, char *out) { \
        long double x = load_long_double(a), y = load_long_double(b); \
        int i, j; \
        memcpy(&i, a + WIDTH, sizeof i); \
        memcpy(&j, b + WIDTH, sizeof j); \
        int first = x beats y || (x == y && i < j); \
        store_long_double(out, first ? x : y); \
        memcpy(out + WIDTH, first ? &i : &j, sizeof i); \
    } \
    KERNEL(name, WIDTH + sizeof(int))

LOCATED(long_double_minloc, <)
LOCATED(long_double_maxloc, >)

INTERNAL void ferry_long_double_to_quad(char *number) { store_quad(number, load_long_double(number)); }
INTERNAL void ferry_quad_to_long_double(char *number) { store_long_double(number, (long double)load_quad(number)); }
