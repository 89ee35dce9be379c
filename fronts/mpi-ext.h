/* Where Open MPI keeps its extensions. Ferry's are declared in mpi.h, as MPICH's are. */

#ifndef FERRY_MPI_EXT_H
#define FERRY_MPI_EXT_H

#include "mpi.h"

#define MPIX_CUDA_AWARE_SUPPORT 0
#define MPIX_ROCM_AWARE_SUPPORT 0

/* How programs written for Open MPI find fault tolerance, and its other names for the constants. */
#define OMPI_HAVE_MPI_EXT_FTMPI 1
#define OMPI_HAVE_MPIX_COMM_GET_FAILED 1
#define OMPI_HAVE_MPIX_COMM_ACK_FAILED 1
#define MPI_ERR_PROC_FAILED MPIX_ERR_PROC_FAILED
#define MPI_ERR_PROC_FAILED_PENDING MPIX_ERR_PROC_FAILED_PENDING
#define MPI_ERR_REVOKED MPIX_ERR_REVOKED
#define MPI_FT MPIX_FT

#endif
