/* C callbacks that call Fortran ones, and Fortran's predefined callbacks.
 *
 * Every supported machine is little-endian, so the address of a 64-bit integer also serves as that of a default one. */

#include <stdlib.h>

#include "convert.h"
#include "relay.h"

typedef void FortranCopy(int *old, int *key, MPI_Aint *state, MPI_Aint *value, MPI_Aint *copy, int *keep, int *code);
typedef void FortranDelete(int *object, int *key, MPI_Aint *value, MPI_Aint *state, int *code);
typedef void FortranReduction(void *in, void *inout, int *count, int *type);
typedef void FortranErrhandler(int *object, int *code);
typedef void FortranQuery(MPI_Aint *state, MPI_Status *status, int *code);
typedef void FortranFree(MPI_Aint *state, int *code);
typedef void FortranCancel(MPI_Aint *state, int *complete, int *code);
typedef void FortranExtent(int *type, MPI_Aint *extent, MPI_Aint *state, int *code);
typedef void FortranConversion(void *memory, int *type, MPI_Count *count, void *file, MPI_Offset *at,
                               MPI_Aint *state, int *code);

/* Attributes. Keys share closures, so each callback gets its own copy of the state. */

static int copy_attribute(int old, int key, Closure *closure, void *value, void **copy, int *keep, bool narrow) {
    MPI_Aint state = closure->state, given = fortran_attribute(key, value), made = 0;
    int code = MPI_SUCCESS;
    ((FortranCopy *)closure->callbacks[0])(&old, &key, &state, &given, &made, keep, &code);
    if (*keep) *copy = c_attribute(narrow ? (int)made : made);
    return code;
}

static int delete_attribute(int object, int key, void *value, Closure *closure) {
    MPI_Aint state = closure->state, given = fortran_attribute(key, value);
    int code = MPI_SUCCESS;
    ((FortranDelete *)closure->callbacks[1])(&object, &key, &given, &state, &code);
    return code;
}

#define RELAY_ATTRIBUTES(Name, Kind)                                                                                  \
    int relay_##Name##_copy_attr_function(Handle old, int key, Closure *closure, void *value, void **copy, int *keep) { \
        return copy_attribute(TO_FORTRAN(Kind, old), key, closure, value, copy, keep, false);                         \
    }                                                                                                                 \
    int relay_##Name##_delete_attr_function(Handle object, int key, void *value, Closure *closure) {                  \
        return delete_attribute(TO_FORTRAN(Kind, object), key, value, closure);                                       \
    }
RELAY_ATTRIBUTES(Comm, Comm) RELAY_ATTRIBUTES(Type, Datatype) RELAY_ATTRIBUTES(Win, Win)

int relay_copy_integer(Handle old, int key, Closure *closure, void *value, void **copy, int *keep) {
    return copy_attribute(TO_FORTRAN(Comm, old), key, closure, value, copy, keep, true);
}

/* Operations and error handlers */

#if OPEN_MPI_ABI
static void relay_reduction(void *in, void *inout, int *count, MPI_Datatype *type, FortranReduction *function) {
    function(in, inout, count, &(int){TO_FORTRAN(Datatype, *type)});
}

void convert_for_User_function(MPI_Op op) { ferry_relay(op, (Relays){(Procedure)relay_reduction}, NULL, NULL); }

#define RELAY_ERRORS(Kind)                                                                                            \
    static void relay_##Kind##_error(Handle *object, int *code, FortranErrhandler *function) {                        \
        function(&(int){TO_FORTRAN(Kind, *object)}, code);                                                            \
    }                                                                                                                 \
    void convert_for_##Kind##_errhandler_function(MPI_Errhandler errhandler) {                                        \
        ferry_relay(errhandler, (Relays){[ON_##Kind] = (Procedure)relay_##Kind##_error}, NULL, NULL);                 \
    }
RELAY_ERRORS(Comm) RELAY_ERRORS(File) RELAY_ERRORS(Win) RELAY_ERRORS(Session)
#endif

/* Generalised requests */

RequestClosure *request_closure(const Closure *closure, MPI_Aint *variable) {
    RequestClosure *request = allocated(malloc(sizeof *request));
    *request = (RequestClosure){*closure, variable};
    return request;
}

/* Stores a state that a callback has changed, in the program's variable too, as Open MPI and MPICH do. Otherwise that
 * is left alone, since it may be a constant, be gone, or have a new use. */
static void keep_state(RequestClosure *request, MPI_Aint given, MPI_Aint state) {
    if (state != given) *request->variable = request->closure.state = state;
}

int relay_query_fn(RequestClosure *request, MPI_Status *status) {
    MPI_Aint given = request->closure.state, state = given;
    int code = MPI_SUCCESS;
    ((FortranQuery *)request->closure.callbacks[0])(&state, status, &code);
    keep_state(request, given, state);
    return code;
}

int relay_free_fn(RequestClosure *request) {
    MPI_Aint given = request->closure.state, state = given;
    int code = MPI_SUCCESS;
    ((FortranFree *)request->closure.callbacks[1])(&state, &code);
    keep_state(request, given, state);
    free(request);
    return code;
}

int relay_cancel_fn(RequestClosure *request, int complete) {
    MPI_Aint given = request->closure.state, state = given;
    int code = MPI_SUCCESS;
    ((FortranCancel *)request->closure.callbacks[2])(&state, &complete, &code);
    keep_state(request, given, state);
    return code;
}

/* Data representations */

#define RELAY_CONVERSION(name, Count, callback)                                                                       \
    int name(void *memory, MPI_Datatype type, Count count, void *file, MPI_Offset at, Closure *closure) {             \
        MPI_Aint state = closure->state;                                                                              \
        int code = MPI_SUCCESS, handle = TO_FORTRAN(Datatype, type);                                                  \
        ((FortranConversion *)closure->callbacks[callback])(memory, &handle, &(MPI_Count){count}, file, &at, &state,  \
                                                            &code);                                                   \
        return code;                                                                                                  \
    }
RELAY_CONVERSION(relay_read_conversion_fn, int, 0)
RELAY_CONVERSION(relay_write_conversion_fn, int, 1)
RELAY_CONVERSION(relay_read_conversion_fn_c, MPI_Count, 0)
RELAY_CONVERSION(relay_write_conversion_fn_c, MPI_Count, 1)

int relay_dtype_file_extent_fn(MPI_Datatype type, MPI_Aint *extent, Closure *closure) {
    MPI_Aint state = closure->state;
    int code = MPI_SUCCESS;
    ((FortranExtent *)closure->callbacks[2])(&(int){TO_FORTRAN(Datatype, type)}, extent, &state, &code);
    return code;
}

/* Predefined callbacks */

ENTRY void duplicate(int *old, int *key, void *state, MPI_Aint *value, MPI_Aint *copy, int *keep, int *code) {
    *copy = *value, *keep = true, *code = MPI_SUCCESS;
}

ENTRY void duplicate_integer(int *old, int *key, void *state, int *value, int *copy, int *keep, int *code) {
    *copy = *value, *keep = true, *code = MPI_SUCCESS;
}

ENTRY void copy_nothing(int *old, int *key, void *state, void *value, void *copy, int *keep, int *code) {
    *keep = false, *code = MPI_SUCCESS;
}

ENTRY void delete_nothing(int *object, int *key, void *value, void *state, int *code) { *code = MPI_SUCCESS; }

/* Only its address is used. */
ENTRY void no_conversion(void) {}

#define PREDEFINED(lower, upper, function)                                                                            \
    EXPORT_SPELLINGS(mpi_##lower, MPI_##upper, function);                                                             \
    EXPORT_SPELLINGS(pmpi_##lower, PMPI_##upper, function)
PREDEFINED(dup_fn, DUP_FN, duplicate_integer);
PREDEFINED(null_copy_fn, NULL_COPY_FN, copy_nothing);
PREDEFINED(null_delete_fn, NULL_DELETE_FN, delete_nothing);
PREDEFINED(comm_dup_fn, COMM_DUP_FN, duplicate);
PREDEFINED(comm_null_copy_fn, COMM_NULL_COPY_FN, copy_nothing);
PREDEFINED(comm_null_delete_fn, COMM_NULL_DELETE_FN, delete_nothing);
PREDEFINED(type_dup_fn, TYPE_DUP_FN, duplicate);
PREDEFINED(type_null_copy_fn, TYPE_NULL_COPY_FN, copy_nothing);
PREDEFINED(type_null_delete_fn, TYPE_NULL_DELETE_FN, delete_nothing);
PREDEFINED(win_dup_fn, WIN_DUP_FN, duplicate);
PREDEFINED(win_null_copy_fn, WIN_NULL_COPY_FN, copy_nothing);
PREDEFINED(win_null_delete_fn, WIN_NULL_DELETE_FN, delete_nothing);
PREDEFINED(conversion_fn_null, CONVERSION_FN_NULL, no_conversion);

#if !STANDARD_ABI
#define F08_CALLBACKS(kind)                                                                                           \
    EXPORT(__mpi_f08_callbacks_MOD_mpi_##kind##_dup_fn, duplicate);                                                   \
    EXPORT(__mpi_f08_callbacks_MOD_mpi_##kind##_null_copy_fn, copy_nothing);                                          \
    EXPORT(__mpi_f08_callbacks_MOD_mpi_##kind##_null_delete_fn, delete_nothing)
F08_CALLBACKS(comm);
F08_CALLBACKS(type);
F08_CALLBACKS(win);
EXPORT(__mpi_f08_callbacks_MOD_mpi_conversion_fn_null, no_conversion);
EXPORT(__mpi_f08_callbacks_MOD_mpi_conversion_fn_null_c, no_conversion);
#else
EXPORT_UNDERSCORED(mpi_conversion_fn_null_c, no_conversion);
#endif

/* In a program that is not position-independent, each name of a function has an address of its own. */
#define IS_NAMED(function, name) ({ extern void name(void); function == name; })
#define IS_UNDERSCORED(function, name)                                                                                \
    (IS_NAMED(function, name) || IS_NAMED(function, name##_) || IS_NAMED(function, name##__))
/* C's constant has the name that some compilers give the procedure. */
#undef MPI_CONVERSION_FN_NULL

bool converts(Procedure conversion) {
#if !STANDARD_ABI
    if (IS_NAMED(conversion, __mpi_f08_callbacks_MOD_mpi_conversion_fn_null)) return false;
    if (IS_NAMED(conversion, __mpi_f08_callbacks_MOD_mpi_conversion_fn_null_c)) return false;
#else
    if (IS_UNDERSCORED(conversion, mpi_conversion_fn_null_c)) return false;
#endif
    return !IS_UNDERSCORED(conversion, mpi_conversion_fn_null) && !IS_NAMED(conversion, MPI_CONVERSION_FN_NULL);
}
