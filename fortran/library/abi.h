/* The C library, in the ABI that is defined as 1 (STANDARD_ABI, MPICH_ABI or OPEN_MPI_ABI), and how a function gets its
 * Fortran names. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Handles are integers here, even where mpi.h makes them pointers. */
#if MPICH_ABI
typedef int Handle;
#else
typedef intptr_t Handle;
#endif
typedef Handle MPI_Comm, MPI_Datatype, MPI_Errhandler, MPI_Group, MPI_Info, MPI_Message, MPI_Op, MPI_Request,
    MPI_Session, MPI_Win;
typedef intptr_t MPI_File;

typedef int64_t MPI_Aint, MPI_Count, MPI_Offset;
/* It has the same layout in every language. */
typedef struct MPI_Status MPI_Status;
/* A function of any type. */
typedef void (*Procedure)(void);
/* A string's length, which compilers pass after the last argument. Older ones set only 32 bits of it. */
typedef unsigned Length;

#include "functions.h"

/* Fortran holds C's handle, which fits an int, except in Open MPI's ABI. Its predefined handles are addresses. */
#if OPEN_MPI_ABI
#define TO_C(Kind, integer) PMPI_##Kind##_f2c(integer)
#define TO_FORTRAN(Kind, handle) PMPI_##Kind##_c2f(handle)
#define PMPI_Datatype_f2c PMPI_Type_f2c
#define PMPI_Datatype_c2f PMPI_Type_c2f
#define CONVERSIONS(Kind) Handle TO_C(Kind, int); int TO_FORTRAN(Kind, Handle);
CONVERSIONS(Comm) CONVERSIONS(Datatype) CONVERSIONS(Errhandler) CONVERSIONS(File) CONVERSIONS(Group) CONVERSIONS(Info)
CONVERSIONS(Message) CONVERSIONS(Op) CONVERSIONS(Request) CONVERSIONS(Session) CONVERSIONS(Win)
#else
#define TO_C(Kind, integer) ((MPI_##Kind)(integer))
#define TO_FORTRAN(Kind, handle) ((int)(handle))
#endif

/* A function that is exported under other names, which are weak so that a profiler may replace them. */
#define ENTRY static __attribute__((used))
#define ALIAS(text, function) __asm__(".weak " text "\n.set " text ", " #function)
#define EXPORT(name, function) ALIAS(#name, function)

/* The ways in which gfortran's flags spell an external name, and those in which any compiler does. */
#define EXPORT_UNDERSCORED(lower, function)                                                                           \
    ALIAS(#lower, function);                                                                                          \
    ALIAS(#lower "_", function);                                                                                      \
    ALIAS(#lower "__", function)
#define EXPORT_SPELLINGS(lower, upper, function)                                                                      \
    EXPORT_UNDERSCORED(lower, function);                                                                              \
    ALIAS(#upper, function)
