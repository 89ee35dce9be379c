/* Open MPI's calls for fault tolerance. A rank's failure ends a job of Ferry's, so in one that runs none has failed. */
#include <pthread.h>

#include "../redirect/loaded.c"

OWN(Allreduce, const void *in, void *out, int count, void *type, void *op, void *comm);
OWN(Iallreduce, const void *in, void *out, int count, void *type, void *op, void *comm, void **request);
OWN(Comm_split, void *comm, int colour, int key, void **made);
OWN(Comm_test_inter, void *comm, int *is_inter);
OWN(Comm_call_errhandler, void *comm, int code);

static int raise_on(void *comm, int code) { return own_Comm_call_errhandler(comm, code), code; }

/* Checks the communicator, and the place for the result. */
static int check(void *comm, const void *result) {
    int code = own_Comm_test_inter(comm, &(int){0});
    return code || result ? code : raise_on(comm, FERRY_ERR_ARG);
}

static int answer_zero(void *comm, int *result) {
    int code = check(comm, result);
    if (!code) *result = 0;
    return code;
}

static int answer_nobody(void *comm, void **group) {
    int code = check(comm, group);
    if (!code) *group = ompi_mpi_group_empty;
    return code;
}

static int refuse_revocation(void) { return ferry_unsupported(FERRY_ABI, "MPIX_Comm_revoke"); }

/* Ferry cannot revoke. A program that asks by a weak reference whether the function exists is told that it does not,
 * but one that cannot load without it gets a function that fails. */
static void *find_revocation(void) {
    for (const struct link_map *object = _r_debug.r_map; object; object = object->l_next)
        if (find_import(object, "MPIX_Comm_revoke")) return refuse_revocation;
    return NULL;
}
int MPIX_Comm_revoke(void) __attribute__((ifunc("find_revocation")));

int MPIX_Comm_is_revoked(void *comm, int *flag) { return answer_zero(comm, flag); }
int MPIX_Comm_failure_ack(void *comm) { return answer_zero(comm, &(int){0}); }
int MPIX_Comm_ack_failed(void *comm, int most, int *count) { return answer_zero(comm, count); }
int MPIX_Comm_failure_get_acked(void *comm, void **group) { return answer_nobody(comm, group); }
int MPIX_Comm_get_failed(void *comm, void **group) { return answer_nobody(comm, group); }
int MPIX_Comm_shrink(void *comm, void **made) { return own_Comm_split(comm, 0, 0, made); }

int MPIX_Comm_agree(void *comm, int *flag) {
    int code = check(comm, flag);
    return code ? code : own_Allreduce(&(int){*flag}, flag, 1, ompi_mpi_int, ompi_mpi_op_band, comm);
}

/* A copy that outlasts any request, since an intercommunicator takes no MPI_IN_PLACE. Equal values share one. */
static const int *lasting(int value) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct Cell { struct Cell *next; int value; } *cells;
    pthread_mutex_lock(&lock);
    struct Cell *cell = cells;
    while (cell && cell->value != value) cell = cell->next;
    if (!cell && (cell = malloc(sizeof *cell))) *cell = (struct Cell){cells, value}, cells = cell;
    pthread_mutex_unlock(&lock);
    return cell ? &cell->value : NULL;
}

int MPIX_Comm_iagree(void *comm, int *flag, void **request) {
    int code = check(comm, flag), is_inter;
    if (code || (code = own_Comm_test_inter(comm, &is_inter))) return code;
    const void *given = is_inter ? lasting(*flag) : (void *)FERRY_IN_PLACE;
    if (!given) return raise_on(comm, FERRY_ERR_NO_MEM);
    return own_Iallreduce(given, flag, 1, ompi_mpi_int, ompi_mpi_op_band, comm, request);
}
