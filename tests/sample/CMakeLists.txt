cmake_minimum_required(VERSION 3.10)
project(sample C CXX Fortran)

find_package(MPI 5.0 REQUIRED)
if(NOT (MPI_Fortran_HAVE_F77_HEADER AND MPI_Fortran_HAVE_F90_MODULE AND MPI_Fortran_HAVE_F08_MODULE))
  message(FATAL_ERROR "FindMPI misses one of the Fortran bindings")
endif()

add_executable(sum_c sum.c)
target_link_libraries(sum_c MPI::MPI_C)
add_executable(sum_cxx sum.cpp)
target_link_libraries(sum_cxx MPI::MPI_CXX)
add_executable(sum_fortran sum.f90)
target_link_libraries(sum_fortran MPI::MPI_Fortran)
