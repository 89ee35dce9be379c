/* Unusual arguments that other libraries take, and so programs pass. Run on two ranks. */
#include "check.h"

static void an_empty_buffer_needs_no_type(void) {
    MPI_Sendrecv(NULL, 0, MPI_DATATYPE_NULL, 1 - rank, 0, NULL, 0, MPI_DATATYPE_NULL, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Bcast(NULL, 0, MPI_DATATYPE_NULL, 0, WORLD);
    errors_return();
    CHECK_CLASS(MPI_Bcast(&rank, 1, MPI_DATATYPE_NULL, 0, WORLD), MPI_ERR_TYPE);
}

static void the_last_code_is_a_class(void) {
    char text[MPI_MAX_ERROR_STRING];
    int length = 0;
    CHECK_EQ(class_of(MPI_ERR_LASTCODE), MPI_ERR_LASTCODE);
    MPI_Error_string(MPI_ERR_LASTCODE, text, &length);
    CHECK(length > 0);
}

static void a_neighbour_may_be_nobody(void) {
    int ends[] = {MPI_PROC_NULL, 1 - rank}, sources[2], destinations[2], weights[2], out[] = {7, 10 + rank}, in[] = {-1, -1};
    MPI_Comm line;
    MPI_Dist_graph_create_adjacent(WORLD, 2, ends, out, 2, ends, out, MPI_INFO_NULL, 0, &line);
    MPI_Dist_graph_neighbors(line, 2, sources, weights, 2, destinations, weights);
    CHECK(!memcmp(sources, ends, sizeof ends) && !memcmp(destinations, ends, sizeof ends));
    MPI_Neighbor_alltoall(out, 1, MPI_INT, in, 1, MPI_INT, line);
    CHECK(in[0] == -1 && in[1] == 11 - rank);
    MPI_Comm_free(&line);
}

static void no_neighbours_need_no_buffer(void) {
    int other = 1 - rank, given = 7, got = 0, one[] = {1}, zero[] = {0};
    int *out = rank == 0 ? &given : NULL, *in = rank == 1 ? &got : NULL;
    MPI_Comm arrow;
    MPI_Dist_graph_create_adjacent(WORLD, rank, &other, one, 1 - rank, &other, one, MPI_INFO_NULL, 0, &arrow);
    MPI_Neighbor_alltoall(out, 1, MPI_INT, in, 1, MPI_INT, arrow);
    CHECK_EQ(got, rank * given++);
    MPI_Neighbor_allgather(out, 1, MPI_INT, in, 1, MPI_INT, arrow);
    CHECK_EQ(got, rank * given++);
    MPI_Neighbor_allgatherv(out, 1, MPI_INT, in, one, zero, MPI_INT, arrow);
    CHECK_EQ(got, rank * given);
    MPI_Comm_set_errhandler(arrow, MPI_ERRORS_RETURN);
    CHECK_CLASS(MPI_Neighbor_alltoall(NULL, 1, MPI_INT, NULL, 1, MPI_INT, arrow), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Neighbor_allgather(&given, -1, MPI_INT, &got, -1, MPI_INT, arrow), MPI_ERR_COUNT);
    MPI_Comm_free(&arrow);
}

static void a_displacement_from_the_bottom_is_an_address(void) {
    char own = 'a' + rank, all[3] = "";
    MPI_Aint places[2];
    MPI_Get_address(&all[1], &places[0]);
    MPI_Get_address(&all[0], &places[1]);
    MPI_Allgatherv_c(&own, 1, MPI_CHAR, MPI_BOTTOM, (MPI_Count[]){1, 1}, places, MPI_CHAR, WORLD);
    CHECK_TEXT(all, "ba");

    int ones[] = {1, 1}, small[] = {8, 16};
    MPI_Datatype types[] = {MPI_CHAR, MPI_CHAR};
    errors_return();
    CHECK_CLASS(MPI_Alltoallw(MPI_IN_PLACE, NULL, NULL, NULL, NULL, ones, small, types, WORLD), MPI_ERR_BUFFER);
}

static void a_failed_open_gives_the_null_handle(void) {
    MPI_File file;
    memset(&file, BLANK, sizeof file);
    CHECK_CLASS(MPI_File_open(WORLD, "absent", MPI_MODE_RDONLY, MPI_INFO_NULL, &file), MPI_ERR_NO_SUCH_FILE);
    CHECK(file == MPI_FILE_NULL);
}

static void check_memory_kinds(MPI_Info info) {
    char kinds[100];
    int found = 0;
    MPI_Info_get_string(info, "mpi_memory_alloc_kinds", &(int){sizeof kinds}, kinds, &found);
    CHECK(found);
    CHECK_TEXT(kinds, "mpi,system");
    MPI_Info_free(&info);
}

static void objects_say_which_memory_they_take(void) {
    MPI_Info info;
    MPI_Win win;
    MPI_Comm_get_info(WORLD, &info);
    check_memory_kinds(info);
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    MPI_Win_get_info(win, &info);
    check_memory_kinds(info);
    MPI_Win_free(&win);
    MPI_File file;
    CHECK_EQ(MPI_File_open(WORLD, "scratch", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file), MPI_SUCCESS);
    MPI_File_get_info(file, &info);
    check_memory_kinds(info);
    MPI_File_close(&file);
}

RUN_CASES(CASE(an_empty_buffer_needs_no_type), CASE(the_last_code_is_a_class), CASE(a_neighbour_may_be_nobody),
          CASE(a_displacement_from_the_bottom_is_an_address), CASE(objects_say_which_memory_they_take),
          CASE(no_neighbours_need_no_buffer), CASE(a_failed_open_gives_the_null_handle))
