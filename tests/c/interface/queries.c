/* Questions about the library and the host, handle conversions, memory, and the program's own error codes. */
#include "check.h"
#include <sched.h>

/* It frees the object. */
static void check_info(MPI_Info info, const char *key, const char *want) {
    char value[MPI_MAX_INFO_VAL] = "";
    int room = sizeof value, flag;
    MPI_Info_get_string(info, key, &room, value, &flag);
    CHECK_TEXT(value, want);
    MPI_Info_free(&info);
}

static void the_library_and_its_abi(void) {
    char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int major, minor, length, truth = -1, falsehood = -1, is_set = 0;
    MPI_Info info;
    MPI_Get_library_version(text, &length);
    CHECK(!strncmp(text, "Ferry", 5));
    MPI_Abi_get_version(&major, &minor);
#ifdef MPI_ABI_VERSION
    CHECK(major == 1 && minor == 0);
#else
    CHECK(major == -1 && minor == -1);
#endif
    MPI_Abi_get_info(&info);
    check_info(info, "mpi_aint_size", "8");
    MPI_Abi_get_fortran_booleans(sizeof truth, &truth, &falsehood, &is_set);
    CHECK(is_set && truth == 1 && falsehood == 0);
    MPI_Abi_get_fortran_info(&info);
    errors_return();
    CHECK_CLASS(MPI_Abi_set_fortran_info(info), MPI_ERR_ABI);
    check_info(info, "mpi_integer_size", "4");
}

static void one_processor_lies_within_one_core(void) {
    cpu_set_t before, one;
    MPI_Info info;
    sched_getaffinity(0, sizeof before, &before);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    MPI_Get_hw_resource_info(&info);
    check_info(info, "hwloc://Core", "true");
    sched_setaffinity(0, sizeof before, &before);
}

static void handles_survive_being_integers(void) {
    MPI_Comm comm;
    MPI_Request request;
    MPI_Status status, back;
    MPI_Fint fortran[MPI_F_STATUS_SIZE];
    MPI_Comm_dup(WORLD, &comm);
    CHECK(MPI_Comm_fromint(MPI_Comm_toint(comm)) == comm && MPI_Comm_f2c(MPI_Comm_c2f(comm)) == comm);
    CHECK(MPI_Type_fromint(MPI_Type_toint(MPI_DOUBLE_INT)) == MPI_DOUBLE_INT);
    CHECK(MPI_File_f2c(MPI_File_c2f(MPI_FILE_NULL)) == MPI_FILE_NULL);
    MPI_Irecv(NULL, 0, MPI_INT, rank, 9, comm, &request);
    MPI_Send(NULL, 0, MPI_INT, rank, 9, comm);
    request = MPI_Request_f2c(MPI_Request_c2f(request));
    MPI_Wait(&request, &status);
    MPI_Status_c2f(&status, fortran);
    CHECK(fortran[MPI_F_SOURCE] == rank && fortran[MPI_F_TAG] == 9);
    MPI_Status_f2c(fortran, &back);
    CHECK(back.MPI_TAG == 9 && count_of(&back, MPI_INT) == 0);
    MPI_Comm_free(&comm);
}

static void memory(void) {
    void *block;
    MPI_Info info;
    errors_return();
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_minimum_memory_alignment", "65536");
    MPI_Alloc_mem(1, info, &block);
    CHECK_EQ((uintptr_t)block % 65536, 0);
    CHECK_EQ(MPI_Free_mem(block), MPI_SUCCESS);
    CHECK_CLASS(MPI_Free_mem(block), MPI_ERR_BASE);
    CHECK_CLASS(MPI_Alloc_mem((MPI_Aint)1 << 62, info, &block), MPI_ERR_NO_MEM);
    MPI_Info_free(&info);
}

static void added_errors_are_removed_in_reverse(void) {
    int class, code;
    errors_return();
    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Add_error_string(code, "tangled");
    CHECK_CLASS(MPI_Remove_error_class(class), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Remove_error_code(code), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Add_error_string(MPI_ERR_RANK, "mine"), MPI_ERR_ARG);
    CHECK_EQ(MPI_Remove_error_string(code), MPI_SUCCESS);
    CHECK_EQ(MPI_Remove_error_code(code), MPI_SUCCESS);
    CHECK_EQ(MPI_Remove_error_class(class), MPI_SUCCESS);
    CHECK_CLASS(MPI_Error_class(code, &class), MPI_ERR_ARG);
}

static void a_synonym_has_the_first_name(void) {
    char name[MPI_MAX_OBJECT_NAME];
    int length;
    MPI_Type_get_name(MPI_C_FLOAT_COMPLEX, name, &length);
    CHECK_TEXT(name, "MPI_C_COMPLEX");
    MPI_Type_get_name(MPI_LONG_LONG, name, &length);
    CHECK_TEXT(name, "MPI_LONG_LONG_INT");
}

static void no_gpu(void) { CHECK_EQ(MPIX_Query_cuda_support(), 0); }

RUN_CASES(CASE(the_library_and_its_abi), CASE(one_processor_lies_within_one_core),
          CASE(handles_survive_being_integers), CASE(memory), CASE(added_errors_are_removed_in_reverse),
          CASE(a_synonym_has_the_first_name), CASE(no_gpu))
