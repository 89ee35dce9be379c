/* Error handlers, classes and strings. */
#include "check.h"

static int calls, last_code;
static MPI_Comm last_comm;

/* A handler may call MPI. */
static void record(MPI_Comm *comm, int *code, ...) {
    int size = 0;
    MPI_Comm_size(*comm, &size);
    CHECK(size > 0);
    calls++, last_comm = *comm, last_code = *code;
}

static int send_to_nowhere(MPI_Comm comm) { return MPI_Send(NULL, 0, MPI_INT, 99, 0, comm); }

/* The communicator keeps the handler alive. */
static void record_errors_of(MPI_Comm comm) {
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(record, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
    CHECK(handler == MPI_ERRHANDLER_NULL);
    calls = 0;
}

static void errors_are_fatal_by_default(void) {
    MPI_Errhandler handler;
    MPI_Comm_get_errhandler(WORLD, &handler);
    CHECK(handler == MPI_ERRORS_ARE_FATAL);
    MPI_Errhandler_free(&handler);
}

static void a_handler_gets_the_communicator_and_the_code(void) {
    record_errors_of(WORLD);
    int code = send_to_nowhere(WORLD);
    CHECK(calls == 1 && last_comm == WORLD && last_code == code);
    CHECK_CLASS(code, MPI_ERR_RANK);
    CHECK_EQ(MPI_Comm_call_errhandler(WORLD, MPI_ERR_OTHER), MPI_SUCCESS);
    CHECK(calls == 2 && last_code == MPI_ERR_OTHER);
}

static void new_communicators_inherit_it(void) {
    MPI_Comm children[2];
    record_errors_of(WORLD);
    MPI_Comm_dup(WORLD, &children[0]);
    MPI_Comm_split(WORLD, 0, 0, &children[1]);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    for (int i = 0; i < 2; i++) {
        send_to_nowhere(children[i]);
        CHECK(calls == i + 1 && last_comm == children[i]);
        MPI_Comm_free(&children[i]);
    }
}

static void a_library_saves_and_restores_it(void) {
    MPI_Errhandler saved;
    record_errors_of(WORLD);
    MPI_Comm_get_errhandler(WORLD, &saved);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK_CLASS(send_to_nowhere(WORLD), MPI_ERR_RANK);
    CHECK_EQ(calls, 0);
    MPI_Comm_set_errhandler(WORLD, saved);
    MPI_Errhandler_free(&saved);
    send_to_nowhere(WORLD);
    CHECK_EQ(calls, 1);
}

static void a_request_fails_on_its_own_communicator(void) {
    MPI_Comm comm;
    MPI_Request request;
    int out[2] = {0}, in;
    MPI_Comm_dup(WORLD, &comm);
    record_errors_of(comm);
    MPI_Irecv(&in, 1, MPI_INT, 1 - rank, 0, comm, &request);
    MPI_Send(out, 2, MPI_INT, 1 - rank, 0, comm);
    CHECK_CLASS(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE);
    CHECK(calls == 1 && last_comm == comm);
    MPI_Comm_free(&comm);
}

static void an_error_with_no_object_goes_to_comm_self(void) {
    MPI_Datatype type;
    record_errors_of(MPI_COMM_SELF);
    CHECK_CLASS(MPI_Type_contiguous(-1, MPI_INT, &type), MPI_ERR_COUNT);
    CHECK(calls == 1 && last_comm == MPI_COMM_SELF);
}

static void every_class_has_a_text_of_its_own(void) {
    const int classes[] = {
        MPI_SUCCESS,     MPI_ERR_BUFFER,   MPI_ERR_COUNT,     MPI_ERR_TYPE,  MPI_ERR_TAG,
        MPI_ERR_COMM,    MPI_ERR_RANK,     MPI_ERR_REQUEST,   MPI_ERR_ROOT,  MPI_ERR_OP,
        MPI_ERR_ARG,     MPI_ERR_TRUNCATE, MPI_ERR_OTHER,     MPI_ERR_INTERN,
        MPI_ERR_PENDING, MPI_ERR_INFO_KEY, MPI_ERR_IN_STATUS, MPI_ERR_UNSUPPORTED_OPERATION,
    };
    static char texts[LENGTH(classes)][MPI_MAX_ERROR_STRING];
    for (int i = 0, length; i < LENGTH(classes); i++) {
        CHECK_CLASS(classes[i], classes[i]);
        MPI_Error_string(classes[i], texts[i], &length);
        CHECK(length > 0 && length == (int)strlen(texts[i]));
        for (int j = 0; j < i; j++) CHECK(strcmp(texts[i], texts[j]));
    }
}

static void a_returned_code_tells_the_whole_story(void) {
    char text[MPI_MAX_ERROR_STRING];
    int length;
    errors_return();
    MPI_Error_string(send_to_nowhere(WORLD), text, &length);
    CONTEXT("%.190s", text);
    CHECK(strstr(text, "MPI_ERR_RANK"));
#ifndef OPEN_MPI /* Its codes are bare classes. */
    CHECK(strstr(text, "MPI_Send") && strstr(text, "dest") && strstr(text, "99"));
#endif
}

static void a_program_adds_its_own(void) {
    char text[MPI_MAX_ERROR_STRING];
    int class, code, length;
    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Add_error_string(code, "mesh is tangled");
    CHECK(class > MPI_ERR_LASTCODE);
    CHECK_CLASS(code, class);
    MPI_Error_string(code, text, &length);
    CHECK_TEXT(text, "mesh is tangled");
}

RUN_CASES(CASE(errors_are_fatal_by_default), CASE(a_handler_gets_the_communicator_and_the_code),
          CASE(new_communicators_inherit_it), CASE(a_library_saves_and_restores_it),
          CASE(a_request_fails_on_its_own_communicator), CASE(an_error_with_no_object_goes_to_comm_self),
          CASE(every_class_has_a_text_of_its_own), CASE(a_returned_code_tells_the_whole_story),
          CASE(a_program_adds_its_own))
