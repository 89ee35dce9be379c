/* What the generated entry points use to turn Fortran's arguments into C's, and results back. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "abi.h"

/* call.c: memory that lasts for one call */

typedef struct Temporary {
    struct Temporary *next;
    /* Runs after the C function, unless it is null. */
    void (*conclude)(struct Temporary *);
    /* The Fortran argument, and its length. */
    void *original;
    size_t length;
    max_align_t data[];
} Temporary;

typedef struct {
    Temporary *temporaries;
    /* An array section cannot be passed, so the C function must not be called. */
    bool refused;
} Call;

/* What the C function does with an argument. */
enum { READ = 1, WRITE = 2 };

/* Prints the reason and ends the job. */
_Noreturn void stop(int code, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Ends the job if memory is null. */
void *allocated(void *memory);
/* Zeroed memory, which finish frees. */
void *temporary(Call *call, size_t bytes, void (*conclude)(Temporary *), void *original, size_t length);
void finish(Call *call);

/* sentinels.c */

void *c_buffer(void *buffer);
/* For the buffer of a collective that may be MPI_IN_PLACE. */
void *c_in_place(void *buffer);
MPI_Status *c_status(int *status);
MPI_Status *c_statuses(int *statuses);
int *c_weights(int *weights);
int *c_errcodes(int *errcodes);
bool is_argv_null(const char *arguments);
bool is_argvs_null(const char *lists);

/* arrays.c */

#if MPICH_ABI
#define C_HANDLES(Kind, call, handles, count, access) (handles)
#else
typedef Handle *Handles(Call *call, int *handles, MPI_Count count, int access);
Handles c_handles_Datatype, c_handles_Info, c_handles_Request;
#define C_HANDLES(Kind, ...) c_handles_##Kind(__VA_ARGS__)
#endif
MPI_Aint *c_addresses(Call *call, const int *addresses, int count);
void count_from_one(int *indices, int count);
static inline int fortran_index(int index) { return index < 0 ? index : index + 1; }

typedef struct { int in, out; } Degrees;
int peers(MPI_Comm comm);
Degrees neighbours(MPI_Comm comm);
bool is_root(MPI_Comm comm, int root);

/* strings.c */

char *c_string(Call *call, const char *string, Length length);
/* Without leading blanks either. */
char *c_stripped(Call *call, const char *string, Length length);
char **c_commands(Call *call, const char *commands, Length length, int count);
char **c_arguments(Call *call, const char *arguments, Length length);
char ***c_argument_lists(Call *call, const char *lists, Length length, int count);
/* Room for that many characters. If C writes there, finish copies them to the string and pads it. */
char *string_result(Call *call, char *string, Length length, int room);
static inline int c_room(int room) { return room > 0 && room < INT_MAX ? room + 1 : room; }
static inline int fortran_room(int room) { return room > 0 && room < INT_MAX ? room - 1 : room; }

/* attributes.c */

/* The state that C passes to the relays: the program's own, and its callbacks in the order of the arguments. */
typedef struct {
    MPI_Aint state;
    Procedure callbacks[3];
} Closure;

int c_key(int key);
void *c_attribute(MPI_Aint value);
MPI_Aint fortran_attribute(int key, void *value);
/* A copy that lasts as long as the attribute key that it is made for. */
Closure *key_closure(const Closure *closure);
/* A copy that is never freed, for a data representation, which lasts as long as the process. */
Closure *lasting_closure(const Closure *closure);

/* callbacks.c: C callbacks that call Fortran ones */

/* The closure of a generalised request, and the variable that its state came from. */
typedef struct {
    Closure closure;
    MPI_Aint *variable;
} RequestClosure;

/* A copy that relay_free_fn frees. */
RequestClosure *request_closure(const Closure *closure, MPI_Aint *variable);
/* Whether it is not MPI_CONVERSION_FN_NULL. */
bool converts(Procedure conversion);

typedef int Copy(Handle old, int key, Closure *closure, void *value, void **copy, int *keep);
typedef int Conversion(void *memory, MPI_Datatype type, int count, void *file, MPI_Offset at, Closure *closure);
typedef int LargeConversion(void *memory, MPI_Datatype type, MPI_Count count, void *file, MPI_Offset at,
                            Closure *closure);
typedef int Delete(Handle object, int key, void *value, Closure *closure);
Copy relay_Comm_copy_attr_function, relay_Type_copy_attr_function, relay_Win_copy_attr_function, relay_copy_integer;
Delete relay_Comm_delete_attr_function, relay_Type_delete_attr_function, relay_Win_delete_attr_function;
Conversion relay_read_conversion_fn, relay_write_conversion_fn;
LargeConversion relay_read_conversion_fn_c, relay_write_conversion_fn_c;
int relay_query_fn(RequestClosure *request, MPI_Status *status);
int relay_free_fn(RequestClosure *request);
int relay_cancel_fn(RequestClosure *request, int complete);
int relay_dtype_file_extent_fn(MPI_Datatype type, MPI_Aint *extent, Closure *closure);

/* These make the callback of a new operation or error handler get Fortran's handles, where those are not C's. */
void convert_for_User_function(MPI_Op op);
typedef void ConvertFor(MPI_Errhandler errhandler);
ConvertFor convert_for_Comm_errhandler_function, convert_for_File_errhandler_function,
    convert_for_Win_errhandler_function, convert_for_Session_errhandler_function;

/* sections.c: buffers that come with an array descriptor */

/* As gfortran has laid it out since version 8. */
typedef struct {
    char *base;
    ptrdiff_t offset;
    size_t element_size;
    int version;
    signed char rank, type;
    short attribute;
    /* The bytes in one unit of stride. */
    ptrdiff_t span;
    struct { ptrdiff_t stride, lower, upper; } dimensions[];
} Descriptor;

typedef struct {
    void *address;
    MPI_Count count;
    MPI_Datatype datatype;
} Data;

/* The section's address, or that of a copy without gaps. For a call that is done with the buffer when it returns. */
void *section_packed(Call *call, Descriptor *section, int access);
/* For one that is not. The first describes any gaps with a datatype, and the second refuses them. */
Data section_typed(Call *call, Descriptor *section, MPI_Count count, MPI_Datatype datatype);
void *section_in_place(Call *call, Descriptor *section);

int section_error(void);
#define REFUSE_SECTION(Kind, object) (PMPI_##Kind##_call_errhandler(object, section_error()), section_error())

/* promoted.c: checks that end the job, and name the argument, if it is wider than MPI takes it to be */

void check_buffer(const char *argument, const Descriptor *buffer, const void *datatype);
void check_integers(const char *argument, const Descriptor *integers);
