/* Runs a collective in one of its six forms: blocking, non-blocking or persistent, each with int or large counts. */
#ifndef FORMS_H
#define FORMS_H

enum { BLOCKING, NONBLOCKING, PERSISTENT };
static int form, large_counts;

#define IN_FORM(Name, Iname, suffix, ...)                                      \
    do {                                                                       \
        MPI_Request request = MPI_REQUEST_NULL;                                \
        if (form == BLOCKING) MPI_##Name##suffix(__VA_ARGS__);                 \
        if (form == NONBLOCKING) MPI_##Iname##suffix(__VA_ARGS__, &request);   \
        if (form == PERSISTENT) {                                              \
            MPI_##Name##_init##suffix(__VA_ARGS__, MPI_INFO_NULL, &request);   \
            MPI_Start(&request);                                               \
        }                                                                      \
        MPI_Wait(&request, MPI_STATUS_IGNORE);                                 \
        if (form == PERSISTENT) MPI_Request_free(&request);                    \
    } while (0)

#define RUN(Name, Iname, ...)                                    \
    do {                                                         \
        if (large_counts) IN_FORM(Name, Iname, _c, __VA_ARGS__); \
        else IN_FORM(Name, Iname, , __VA_ARGS__);                \
    } while (0)

/* For the array arguments: one list of numbers, in whichever width the form takes. */
enum { MOST_RANKS = 64 };
struct numbers {
    int narrow[MOST_RANKS];
    int64_t wide[MOST_RANKS];
};

static inline void set_number(struct numbers *numbers, int at, long value) {
    numbers->narrow[at] = numbers->wide[at] = value;
}

#define NUMBERS(numbers) (large_counts ? (void *)(numbers).wide : (void *)(numbers).narrow)

#endif
