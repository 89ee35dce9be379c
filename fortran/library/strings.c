/* Fortran pads a string with blanks, and C ends it with a zero. */

#include <string.h>

#include "convert.h"

/* What a result holds until C writes it. It is not UTF-8. */
static const char UNWRITTEN[] = "\xff";

static Length trimmed_length(const char *string, Length length) {
    while (length && string[length - 1] == ' ') length--;
    return length;
}

char *c_string(Call *call, const char *string, Length length) {
    length = trimmed_length(string, length);
    return memcpy(temporary(call, (size_t)length + 1, NULL, NULL, 0), string, length);
}

char *c_stripped(Call *call, const char *string, Length length) {
    char *whole = c_string(call, string, length);
    return whole + strspn(whole, " ");
}

/* The strings are `step` bytes apart. The list ends with a null pointer. */
static char **list(Call *call, const char *first, Length length, size_t step, size_t count) {
    char **strings = temporary(call, (count + 1) * sizeof *strings, NULL, NULL, 0);
    for (size_t at = 0; at < count; at++) strings[at] = c_stripped(call, first + at * step, length);
    return strings;
}

static char **list_until_blank(Call *call, const char *first, Length length, size_t step) {
    size_t count = 0;
    while (trimmed_length(first + count * step, length)) count++;
    return list(call, first, length, step, count);
}

char **c_commands(Call *call, const char *commands, Length length, int count) {
    return list(call, commands, length, length, count > 0 ? count : 0);
}

char **c_arguments(Call *call, const char *arguments, Length length) {
    return is_argv_null(arguments) ? MPI_ARGV_NULL : list_until_blank(call, arguments, length, length);
}

/* A command's arguments are a row of the matrix. */
char ***c_argument_lists(Call *call, const char *lists, Length length, int count) {
    if (is_argvs_null(lists) || count <= 0) return MPI_ARGVS_NULL;
    char ***rows = temporary(call, count * sizeof *rows, NULL, NULL, 0);
    for (int row = 0; row < count; row++)
        rows[row] = list_until_blank(call, lists + (size_t)row * length, length, (size_t)count * length);
    return rows;
}

static void pad(Temporary *result) {
    const char *text = (char *)result->data;
    if (!strcmp(text, UNWRITTEN)) return;
    memset(result->original, ' ', result->length);
    memcpy(result->original, text, strnlen(text, result->length));
}

char *string_result(Call *call, char *string, Length length, int room) {
    return strcpy(temporary(call, (room > 0 ? room : 0) + sizeof UNWRITTEN, pad, string, length), UNWRITTEN);
}
