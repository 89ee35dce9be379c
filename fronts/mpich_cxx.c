/* What MPICH's own library of C++ bindings needs for callbacks. Each proxy is a function of that library, which makes
 * C++ objects of the handles and calls the program's function. */

/* Version 4.0 names a proxy after it has made the object. */

typedef void ReductionProxy(void *in, void *inout, int count, int type, Procedure function);
typedef void ErrorProxy(int kind, void *object, int *code, Procedure function);

static void reduce_by_proxy(void *in, void *inout, int *count, int *type, Procedure function, ReductionProxy *proxy) {
    proxy(in, inout, *count, *type, function);
}

void MPII_Op_set_cxx(int op, void *proxy) { ferry_relay(op, (Relays){(Procedure)reduce_by_proxy}, proxy, NULL); }

#define ERROR_BY_PROXY(Kind)                                                                            \
    static void Kind##_error_by_proxy(void *object, int *code, Procedure function, ErrorProxy *proxy) { \
        proxy(ON_##Kind, object, code, function);                                                       \
    }
ERROR_BY_PROXY(Comm) ERROR_BY_PROXY(File) ERROR_BY_PROXY(Win)

void MPII_Errhandler_set_cxx(int errhandler, void *proxy) {
    Relays relays = {(Procedure)Comm_error_by_proxy, (Procedure)File_error_by_proxy, (Procedure)Win_error_by_proxy};
    ferry_relay(errhandler, relays, proxy, NULL);
}

/* The kind of value that C and C++ set. */
enum { POINTER_VALUE };

typedef struct {
    int (*copy)(Procedure function, int old, int key, void *state, int kind, void *value, void **copy, int *keep);
    int (*delete)(Procedure function, int object, int key, int kind, void *value, void *state);
} KeyProxies;

static int copy_by_proxy(int old, int key, void *state, void *value, void **copy, int *keep, Procedure function,
                         KeyProxies *proxies) {
    return proxies->copy(function, old, key, state, POINTER_VALUE, value, copy, keep);
}

static int delete_by_proxy(int object, int key, void *value, void *state, Procedure function, KeyProxies *proxies) {
    return proxies->delete(function, object, key, POINTER_VALUE, value, state);
}

void MPII_Keyval_set_proxy(int key, void *copy, void *delete) {
    KeyProxies *proxies = malloc(sizeof *proxies);
    if (!proxies) abort();
    *proxies = (KeyProxies){copy, delete};
    ferry_relay(key, (Relays){(Procedure)copy_by_proxy, (Procedure)delete_by_proxy}, proxies, free);
}

/* Later versions use callbacks that take their arguments by value, and a state. */

typedef struct {
    void *state;
    void (*destructor)(void *state);
} Extra;

static void release_extra(void *given) {
    Extra *extra = given;
    if (extra->destructor) extra->destructor(extra->state);
    free(extra);
}

/* Completes a creation that returned `code`. */
static int add_extra(int code, const int *handle, const Relays relays, Extra given) {
    if (code) return code;
    Extra *extra = malloc(sizeof *extra);
    if (!extra) return FERRY_ERR_NO_MEM;
    *extra = given;
    ferry_relay(*handle, relays, extra, release_extra);
    return FERRY_SUCCESS;
}

static void reduce_with_extra(void *in, void *inout, int64_t *count, int *type,
                              void (*function)(void *, void *, int64_t, int, void *), Extra *extra) {
    function(in, inout, *count, *type, extra->state);
}

OWN(Op_create_c, Procedure function, int commutes, int *op);

int MPIX_Op_create_x(Procedure function, void (*destructor)(void *), int commutes, void *state, int *op) {
    Relays relays = {(Procedure)reduce_with_extra};
    return add_extra(own_Op_create_c(function, commutes, op), op, relays, (Extra){state, destructor});
}

#define ERRHANDLER_WITH_EXTRA(Kind, Handle)                                                                           \
    static void Kind##_error(Handle *object, int *code, void (*function)(Handle, int, void *), Extra *extra) {        \
        function(*object, *code, extra->state);                                                                       \
    }                                                                                                                 \
    OWN(Kind##_create_errhandler, Procedure function, int *made);                                                     \
    int MPIX_##Kind##_create_errhandler_x(Procedure function, void (*destructor)(void *), void *state, int *made) {   \
        Relays relays = {[ON_##Kind] = (Procedure)Kind##_error};                                                      \
        return add_extra(own_##Kind##_create_errhandler(function, made), made, relays, (Extra){state, destructor});   \
    }
ERRHANDLER_WITH_EXTRA(Comm, int) ERRHANDLER_WITH_EXTRA(File, void *) ERRHANDLER_WITH_EXTRA(Win, int)
ERRHANDLER_WITH_EXTRA(Session, int)
