/* What a library that is built for one ABI offers to a host that knows no MPI. Handles cross as Fortran integers. */

struct handles {
    int world, null, integer, halves, operation, request, generalised, key;
};

struct part {
    int (*is_started)(int *flag);
    void (*start)(void);
    /* Its last act is a jump to MPI, so no return address shows which library called. */
    int (*size)(int *size);
    /* Makes objects whose callbacks check that they are called in this part's ABI. */
    void (*make)(struct handles *);
    /* Uses and frees what any part has made. */
    void (*use)(const struct handles *);
    /* Checks that each callback has run. */
    void (*check)(void);
    void (*finish)(void);
};
