/* Procedures that only Fortran has. */

#include "abi.h"

/* The compiler cannot see that it does nothing, which is its purpose. */
ENTRY void sync_register(void *buffer) {}
EXPORT_SPELLINGS(mpi_f_sync_reg, MPI_F_SYNC_REG, sync_register);
EXPORT_SPELLINGS(pmpi_f_sync_reg, PMPI_F_SYNC_REG, sync_register);

ENTRY int equal(const int *a, const int *b) { return *a == *b; }
ENTRY int unequal(const int *a, const int *b) { return *a != *b; }

#define SIZE(bytes)                                                                                                   \
    ENTRY void size_##bytes(void *value, int *size, int *ierror) {                                                    \
        *size = bytes;                                                                                                \
        if (ierror) *ierror = MPI_SUCCESS;                                                                            \
    }
SIZE(1) SIZE(2) SIZE(4) SIZE(8) SIZE(16) SIZE(32)

#if MPICH_ABI
/* The names that gfortran gives to the procedures of MPICH's modules. */
#define COMPARISONS(kind)                                                                                             \
    EXPORT(__mpi_constants_MOD_##kind##eq, equal);                                                                    \
    EXPORT(__mpi_constants_MOD_##kind##neq, unequal);                                                                 \
    EXPORT(__mpi_f08_types_MOD_mpi_##kind##_eq, equal);                                                               \
    EXPORT(__mpi_f08_types_MOD_mpi_##kind##_f08_eq_f, equal);                                                         \
    EXPORT(__mpi_f08_types_MOD_mpi_##kind##_f_eq_f08, equal);                                                         \
    EXPORT(__mpi_f08_types_MOD_mpi_##kind##_neq, unequal);                                                            \
    EXPORT(__mpi_f08_types_MOD_mpi_##kind##_f08_neq_f, unequal);                                                      \
    EXPORT(__mpi_f08_types_MOD_mpi_##kind##_f_neq_f08, unequal)
#define SCALAR_AND_VECTOR(short_name, bytes)                                                                          \
    EXPORT(__mpi_sizeofs_MOD_mpi_sizeof_##short_name, size_##bytes);                                                  \
    EXPORT(__mpi_sizeofs_MOD_mpi_sizeof_##short_name##v, size_##bytes)
#define SIZEOF(name, short_name, f08_name, open_mpi_name, bytes)                                                      \
    SCALAR_AND_VECTOR(short_name, bytes);                                                                             \
    EXPORT(__mpi_f08_types_MOD_mpi_sizeof_##f08_name, size_##bytes)
#elif OPEN_MPI_ABI
/* Open MPI 5 moved the types from one module to another. */
#define COMPARISONS(kind)                                                                                             \
    EXPORT(__mpi_f08_types_MOD_ompi_##kind##_op_eq, equal);                                                           \
    EXPORT(__mpi_f08_types_MOD_ompi_##kind##_op_ne, unequal);                                                         \
    EXPORT(__mpi_types_MOD_ompi_##kind##_op_eq, equal);                                                               \
    EXPORT(__mpi_types_MOD_ompi_##kind##_op_ne, unequal)
/* There is a procedure for each rank. */
#define SIZEOF_RANK(stem, bytes) ".weak " stem "_\\rank\\()_\n.set " stem "_\\rank\\()_, size_" #bytes "\n"
#define SIZEOF(name, short_name, f08_name, open_mpi_name, bytes)                                                      \
    __asm__(".irp rank, scalar, r1, r2, r3, r4, r5, r6, r7, r8, r9, r10, r11, r12, r13, r14, r15\n"                   \
            SIZEOF_RANK("mpi_sizeof_" #open_mpi_name, bytes) SIZEOF_RANK("pmpi_sizeof_" #open_mpi_name, bytes) ".endr")
#else
#define COMPARISONS(kind)                                                                                             \
    EXPORT_UNDERSCORED(ferry_##kind##_eq, equal);                                                                     \
    EXPORT_UNDERSCORED(ferry_##kind##_ne, unequal)
#define SIZEOF(name, short_name, f08_name, open_mpi_name, bytes) EXPORT_UNDERSCORED(ferry_sizeof_##name, size_##bytes)
#endif

COMPARISONS(comm);
COMPARISONS(datatype);
COMPARISONS(errhandler);
COMPARISONS(file);
COMPARISONS(group);
COMPARISONS(info);
COMPARISONS(message);
COMPARISONS(op);
COMPARISONS(request);
COMPARISONS(session);
COMPARISONS(win);

SIZEOF(character, ch1, character, character, 1);
SIZEOF(logical, l4, logical, logical, 4);
SIZEOF(integer1, i1, xint8, int8, 1);
SIZEOF(integer2, i2, xint16, int16, 2);
SIZEOF(integer4, i4, xint32, int32, 4);
SIZEOF(integer8, i8, xint64, int64, 8);
SIZEOF(real4, r4, xreal32, real32, 4);
SIZEOF(real8, r8, xreal64, real64, 8);
SIZEOF(real16, r16, xreal128, real128, 16);
SIZEOF(complex8, cx8, xcomplex32, complex32, 8);
SIZEOF(complex16, cx16, xcomplex64, complex64, 16);
SIZEOF(complex32, cx32, xcomplex128, complex128, 32);

#if OPEN_MPI_ABI
EXPORT(mpi_f_sync_reg_f08_, sync_register);
EXPORT(pmpi_f_sync_reg_f08_, sync_register);
#elif MPICH_ABI
/* MPICH 4.0 names the default kinds. */
SCALAR_AND_VECTOR(ch, 1);
SCALAR_AND_VECTOR(l, 4);
SCALAR_AND_VECTOR(i, 4);
SCALAR_AND_VECTOR(r, 4);
SCALAR_AND_VECTOR(d, 8);
SCALAR_AND_VECTOR(cx, 8);

EXPORT(mpi_f_sync_reg_f08ts_, sync_register);
EXPORT(pmpir_f_sync_reg_f08ts_, sync_register);

ENTRY void copy_status(const MPI_Status *from, MPI_Status *to, int *ierror) {
    int code = PMPI_Status_f2f08(from, to);
    if (ierror) *ierror = code;
}
#define STATUS_COPY(direction)                                                                                        \
    EXPORT(__mpi_f08_types_MOD_mpi_status_##direction, copy_status);                                                  \
    EXPORT(__mpi_f08_types_MOD_pmpi_status_##direction, copy_status)
STATUS_COPY(f2f08);
STATUS_COPY(f082f);

/* Ferry takes no pointers to a GPU's memory. */
ENTRY int no_support(void) { return 0; }
EXPORT_SPELLINGS(mpix_query_cuda_support, MPIX_QUERY_CUDA_SUPPORT, no_support);
EXPORT_SPELLINGS(mpix_query_hip_support, MPIX_QUERY_HIP_SUPPORT, no_support);
EXPORT_SPELLINGS(mpix_query_ze_support, MPIX_QUERY_ZE_SUPPORT, no_support);
EXPORT(mpix_query_cuda_support_f08_, no_support);
EXPORT(mpix_query_hip_support_f08_, no_support);
EXPORT(mpix_query_ze_support_f08_, no_support);

ENTRY void no_gpu_support(int *kind, int *is_supported, int *ierror) {
    *is_supported = 0;
    if (ierror) *ierror = MPI_SUCCESS;
}
EXPORT_SPELLINGS(mpix_gpu_query_support, MPIX_GPU_QUERY_SUPPORT, no_gpu_support);
EXPORT(mpix_gpu_query_support_f08_, no_gpu_support);
#endif
