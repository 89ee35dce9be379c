/* Where Open MPI keeps its extensions. Ferry's are declared in mpi.h, as MPICH's are. */

#ifndef FERRY_MPI_EXT_H
#define FERRY_MPI_EXT_H

#include "mpi.h"

#define MPIX_CUDA_AWARE_SUPPORT 0
#define MPIX_ROCM_AWARE_SUPPORT 0

#endif
