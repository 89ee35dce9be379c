/* libmpi_cxx.so.40: the part of Open MPI's C++ bindings that its headers do not define.
 *
 * It is C with the names that a C++ compiler gives, so that building Ferry needs none. An object is a pointer to its
 * class's table of virtual functions, and then a handle. The headers put those tables, and every function in them, in
 * each program, so this library borrows the program's. */

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "abi.h"
#include "relay.h"

typedef struct {
    const Procedure *methods;
    Handle handle;
} Object;

/* The classes */

static void lack_methods(void) {
    fputs("ferry: this program calls a virtual function of MPI's C++ bindings, but hides their classes from the loader. "
          "Link it without -fvisibility=hidden or a version script, or rebuild it with MPI's C functions\n", stderr);
    PMPI_Abort(MPI_COMM_WORLD, 1);
}

/* Longer than any class's table. */
static const Procedure MISSING[160] = {[0 ... 159] = lack_methods};

/* An object points past the two entries that describe its type. */
#define CLASS(length, Class)                                                                \
    extern const Procedure _ZTVN3MPI##length##Class##E[] __attribute__((weak));             \
    static Object new_##Class(Handle handle) {                                              \
        const Procedure *table = _ZTVN3MPI##length##Class##E;                               \
        return (Object){table ? table + 2 : MISSING, handle};                               \
    }
CLASS(9, Comm_Null) CLASS(4, Comm) CLASS(9, Intracomm) CLASS(9, Intercomm) CLASS(8, Cartcomm) CLASS(9, Graphcomm)
CLASS(8, Datatype) CLASS(10, Errhandler) CLASS(4, File) CLASS(5, Group) CLASS(4, Info) CLASS(2, Op) CLASS(7, Request)
CLASS(6, Status) CLASS(3, Win)

/* An object of the class that suits the communicator. */
static Object new_communicator(MPI_Comm comm) {
    int is_inter = 0, topology = MPI_UNDEFINED;
    if (comm != MPI_COMM_NULL && !PMPI_Comm_test_inter(comm, &is_inter) && !is_inter) PMPI_Topo_test(comm, &topology);
    if (is_inter) return new_Intercomm(comm);
    return (topology == MPI_CART ? new_Cartcomm : topology == MPI_GRAPH ? new_Graphcomm : new_Intracomm)(comm);
}

/* The constructors of MPI::Comm, as a whole object and as a base. */
void _ZN3MPI4CommC1Ev(Object *self) { *self = new_Comm(MPI_COMM_NULL); }
void _ZN3MPI4CommC2Ev(Object *self) { *self = new_Comm(MPI_COMM_NULL); }
void _ZN3MPI4CommC1ERKNS_9Comm_NullE(Object *self, const Object *other) { *self = new_Comm(other->handle); }
void _ZN3MPI4CommC2ERKNS_9Comm_NullE(Object *self, const Object *other) { *self = new_Comm(other->handle); }

void _ZN3MPI8Datatype4FreeEv(Object *self) { MPI_Type_free(&self->handle); }
void _ZN3MPI3Win4FreeEv(Object *self) { MPI_Win_free(&self->handle); }
void _ZN3MPI4File5CloseEv(Object *self) { MPI_File_close(&self->handle); }

/* The constants. A program has a copy of each that it names, which is filled in before its own constructors run. */

#define CONSTANT(Class, name, value) \
    Object _ZN3MPI##name##E;         \
    __attribute__((constructor)) static void construct_##name(void) { _ZN3MPI##name##E = new_##Class(value); }
#define NAMED(Class, length, name) CONSTANT(Class, length##name, MPI_##name)
#define RENAMED(Class, name, c_name) CONSTANT(Class, name, MPI_##c_name)

NAMED(Datatype, 4, CHAR) NAMED(Datatype, 5, SHORT) NAMED(Datatype, 3, INT) NAMED(Datatype, 4, LONG)
NAMED(Datatype, 11, SIGNED_CHAR) NAMED(Datatype, 13, UNSIGNED_CHAR) NAMED(Datatype, 14, UNSIGNED_SHORT)
NAMED(Datatype, 8, UNSIGNED) NAMED(Datatype, 13, UNSIGNED_LONG) NAMED(Datatype, 5, FLOAT) NAMED(Datatype, 6, DOUBLE)
NAMED(Datatype, 11, LONG_DOUBLE) NAMED(Datatype, 4, BYTE) NAMED(Datatype, 6, PACKED) NAMED(Datatype, 5, WCHAR)
NAMED(Datatype, 9, FLOAT_INT) NAMED(Datatype, 10, DOUBLE_INT) NAMED(Datatype, 8, LONG_INT)
RENAMED(Datatype, 6TWOINT, 2INT) NAMED(Datatype, 9, SHORT_INT) NAMED(Datatype, 15, LONG_DOUBLE_INT)
NAMED(Datatype, 7, INTEGER) NAMED(Datatype, 4, REAL) NAMED(Datatype, 16, DOUBLE_PRECISION)
RENAMED(Datatype, 9F_COMPLEX, COMPLEX) NAMED(Datatype, 7, LOGICAL) NAMED(Datatype, 9, CHARACTER)
RENAMED(Datatype, 7TWOREAL, 2REAL) RENAMED(Datatype, 19TWODOUBLE_PRECISION, 2DOUBLE_PRECISION)
RENAMED(Datatype, 10TWOINTEGER, 2INTEGER) NAMED(Datatype, 8, INTEGER1) NAMED(Datatype, 8, INTEGER2)
NAMED(Datatype, 8, INTEGER4) NAMED(Datatype, 5, REAL2) NAMED(Datatype, 5, REAL4) NAMED(Datatype, 5, REAL8)
NAMED(Datatype, 9, LONG_LONG) NAMED(Datatype, 13, LONG_LONG_INT) NAMED(Datatype, 18, UNSIGNED_LONG_LONG)
RENAMED(Datatype, 4BOOL, CXX_BOOL) RENAMED(Datatype, 7COMPLEX, CXX_FLOAT_COMPLEX)
RENAMED(Datatype, 14DOUBLE_COMPLEX, CXX_DOUBLE_COMPLEX) RENAMED(Datatype, 16F_DOUBLE_COMPLEX, DOUBLE_COMPLEX)
RENAMED(Datatype, 19LONG_DOUBLE_COMPLEX, CXX_LONG_DOUBLE_COMPLEX) NAMED(Datatype, 13, DATATYPE_NULL)
NAMED(Op, 3, MAX) NAMED(Op, 3, MIN) NAMED(Op, 3, SUM) NAMED(Op, 4, PROD) NAMED(Op, 6, MAXLOC) NAMED(Op, 6, MINLOC)
NAMED(Op, 4, BAND) NAMED(Op, 3, BOR) NAMED(Op, 4, BXOR) NAMED(Op, 4, LAND) NAMED(Op, 3, LOR) NAMED(Op, 4, LXOR)
NAMED(Op, 7, REPLACE) NAMED(Op, 7, OP_NULL)
NAMED(Intracomm, 10, COMM_WORLD) NAMED(Intracomm, 9, COMM_SELF)
NAMED(Comm_Null, 9, COMM_NULL)
NAMED(Errhandler, 16, ERRORS_ARE_FATAL) NAMED(Errhandler, 13, ERRORS_RETURN) NAMED(Errhandler, 15, ERRHANDLER_NULL)
NAMED(Group, 10, GROUP_NULL) NAMED(Group, 11, GROUP_EMPTY)
NAMED(Win, 8, WIN_NULL)
NAMED(Info, 9, INFO_NULL)
NAMED(Request, 12, REQUEST_NULL)
NAMED(File, 9, FILE_NULL)

void *const _ZN3MPI6BOTTOME = MPI_BOTTOM, *const _ZN3MPI8IN_PLACEE = MPI_IN_PLACE;
void *_ZN3MPI9ARGV_NULLE, *_ZN3MPI10ARGVS_NULLE;

static void *allocated(size_t bytes) {
    void *memory = malloc(bytes);
    if (!memory) PMPI_Abort(MPI_COMM_WORLD, MPI_ERR_NO_MEM);
    return memory;
}

/* Operations */

void ompi_mpi_cxx_op_intercept(void *in, void *inout, int *count, MPI_Datatype *type,
                               void (*function)(void *, void *, int, Object *)) {
    Object datatype = new_Datatype(*type);
    function(in, inout, *count, &datatype);
}

/* Error handlers. A function that returns an object is given its place, in a register that differs by processor. */

#if defined(__x86_64__)
#define RETURNS_OBJECT(name, function) \
    Object *name(Object *result, Procedure given) { return function(result, given), result; }
#else
#define RETURNS_OBJECT(name, function)                                                       \
    __asm__(".pushsection .text; .balign 4; .globl " #name "; .type " #name ", %function\n" \
            #name ": mov x1, x0; mov x0, x8; b " #function "\n.popsection");
#endif

#define ERRHANDLER(Kind, make, symbol)                                                                  \
    static void Kind##_error(Handle *handle, int *code, void (*function)(Object *, int *, ...)) {       \
        Object object = make(*handle);                                                                  \
        function(&object, code);                                                                        \
    }                                                                                                   \
    ENTRY void create_##Kind##_errhandler(Object *result, Procedure function) {                         \
        *result = new_Errhandler(MPI_ERRHANDLER_NULL);                                                  \
        MPI_##Kind##_create_errhandler(function, &result->handle);                                      \
        ferry_relay(result->handle, (Relays){[ON_##Kind] = (Procedure)Kind##_error}, NULL, NULL);       \
    }                                                                                                   \
    RETURNS_OBJECT(symbol, create_##Kind##_errhandler)
ERRHANDLER(Comm, new_communicator, _ZN3MPI4Comm17Create_errhandlerEPFvRS0_PizE)
ERRHANDLER(File, new_File, _ZN3MPI4File17Create_errhandlerEPFvRS0_PizE)
ERRHANDLER(Win, new_Win, _ZN3MPI3Win17Create_errhandlerEPFvRS0_PizE)

/* As in Open MPI's usual builds, this handler throws nothing, and leaves the code in MPI::mpi_errno. */
Object _ZN3MPI23ERRORS_THROW_EXCEPTIONSE;
int _ZN3MPI9mpi_errnoE;

static void keep_error(Handle *object, int *code) {
    fputs("ferry: an MPI call has failed. MPI::ERRORS_THROW_EXCEPTIONS throws nothing, and MPI::mpi_errno has the code\n", stderr);
    _ZN3MPI9mpi_errnoE = *code;
}

/* Only a session's handler may be made before MPI_Init. */
__attribute__((constructor)) static void construct_throwing_handler(void) {
    Object *handler = &_ZN3MPI23ERRORS_THROW_EXCEPTIONSE;
    *handler = new_Errhandler(MPI_ERRHANDLER_NULL);
    PMPI_Session_create_errhandler((Procedure)keep_error, &handler->handle);
    ferry_relay(handler->handle, (Relays){[ON_Comm ... ON_Win] = (Procedure)keep_error}, NULL, NULL);
}

/* MPI::Init calls it. The constructors have left nothing to do. */
void _ZN3MPI20InitializeInterceptsEv(void) {}

/* Attribute keys. Each callback is in C or in C++. */

typedef Object Constructor(Handle handle);

static int copy_in_cxx(Handle old, int key, void *state, void *value, void *copy, int *keep,
                       int (*function)(Object *, int, void *, void *, void *, bool *), Constructor *make) {
    Object object = make(old);
    bool keeps = false;
    int code = function(&object, key, state, value, copy, &keeps);
    *keep = keeps;
    return code;
}

static int delete_in_cxx(Handle handle, int key, void *value, void *state,
                         int (*function)(Object *, int, void *, void *), Constructor *make) {
    Object object = make(handle);
    return function(&object, key, value, state);
}

#define KEYVAL(Kind, make, symbol)                                                                              \
    int symbol(Procedure c_copy, Procedure c_delete, Procedure copy, Procedure delete, void *state, int *key) { \
        int code = MPI_##Kind##_create_keyval(copy ?: c_copy, delete ?: c_delete, key, state);                  \
        Relays relays = {copy ? (Procedure)copy_in_cxx : NULL, delete ? (Procedure)delete_in_cxx : NULL};       \
        if (!code) ferry_relay(*key, relays, make, NULL);                                                       \
        return code;                                                                                            \
    }
KEYVAL(Comm, new_communicator,
       _ZN3MPI4Comm16do_create_keyvalEPFiP19ompi_communicator_tiPvS3_S3_PiEPFiS2_iS3_S3_EPFiRKS0_iS3_S3_S3_RbEPFiRS0_iS3_S3_ES3_Ri)
KEYVAL(Type, new_Datatype,
       _ZN3MPI8Datatype16do_create_keyvalEPFiP15ompi_datatype_tiPvS3_S3_PiEPFiS2_iS3_S3_EPFiRKS0_iS3_PKvS3_RbEPFiRS0_iS3_S3_ES3_Ri)
KEYVAL(Win, new_Win,
       _ZN3MPI3Win16do_create_keyvalEPFiP10ompi_win_tiPvS3_S3_PiEPFiS2_iS3_S3_EPFiRKS0_iS3_S3_S3_RbEPFiRS0_iS3_S3_ES3_Ri)

/* Generalised requests. The header makes this state with `new`. */

typedef struct { int fields[MPI_F_STATUS_SIZE]; } StatusFields;

typedef struct {
    void *state;
    int (*query)(void *state, void *status);
    int (*free)(void *state);
    int (*cancel)(void *state, bool complete);
} RequestState;

/* C++'s `operator delete`. A program that has called `new` has it. */
void _ZdlPv(void *memory) __attribute__((weak));

int ompi_mpi_cxx_grequest_query_fn_intercept(RequestState *request, StatusFields *fields) {
    struct { const Procedure *methods; StatusFields fields; } status = {new_Status(0).methods, *fields};
    int code = request->query(request->state, &status);
    *fields = status.fields;
    return code;
}

int ompi_mpi_cxx_grequest_free_fn_intercept(RequestState *request) {
    int code = request->free(request->state);
    if (_ZdlPv) _ZdlPv(request);
    return code;
}

int ompi_mpi_cxx_grequest_cancel_fn_intercept(RequestState *request, int complete) {
    return request->cancel(request->state, complete);
}

/* Data representations. Each conversion is in C or in C++, and the extent's callback is in C++. */

typedef struct {
    Procedure function;
    bool is_cxx;
} Conversion;

typedef struct {
    Conversion read, write;
    void (*extent)(Object *type, MPI_Aint *extent, void *state);
    void *state;
} Representation;

#define CONVERT(direction)                                                                                            \
    static int direction##_file(void *memory, Handle type, int count, void *file, MPI_Offset at, Representation *own) { \
        Object datatype = new_Datatype(type);                                                                         \
        bool is_cxx = own->direction.is_cxx;                                                                          \
        int (*function)(void *, Handle, int, void *, MPI_Offset, void *) = (void *)own->direction.function;           \
        int code = function(memory, is_cxx ? (Handle)&datatype : type, count, file, at, own->state);                  \
        return is_cxx ? MPI_SUCCESS : code;                                                                           \
    }
CONVERT(read) CONVERT(write)

static int file_extent(Handle type, MPI_Aint *extent, Representation *own) {
    Object datatype = new_Datatype(type);
    own->extent(&datatype, extent, own->state);
    return MPI_SUCCESS;
}

/* A representation lasts as long as the process. */
#define REGISTER(reads_in_cxx, writes_in_cxx, types)                                                                  \
    void _ZN3MPI16Register_datarepEPKc##types(char *name, Procedure read, Procedure write, void *extent, void *state) { \
        Representation *own = allocated(sizeof *own);                                                                 \
        *own = (Representation){{read, reads_in_cxx}, {write, writes_in_cxx}, extent, state};                         \
        MPI_Register_datarep(name, read ? (Procedure)read_file : NULL, write ? (Procedure)write_file : NULL,          \
                             (Procedure)file_extent, own);                                                            \
    }
REGISTER(false, false, PFiPvP15ompi_datatype_tiS2_xS2_ES6_PFvRKNS_8DatatypeERlS2_ES2_)
REGISTER(false, true, PFiPvP15ompi_datatype_tiS2_xS2_EPFvS2_RNS_8DatatypeEiS2_xS2_EPFvRKS7_RlS2_ES2_)
REGISTER(true, false, PFvPvRNS_8DatatypeEiS2_xS2_EPFiS2_P15ompi_datatype_tiS2_xS2_EPFvRKS3_RlS2_ES2_)
REGISTER(true, true, PFvPvRNS_8DatatypeEiS2_xS2_ES6_PFvRKS3_RlS2_ES2_)
