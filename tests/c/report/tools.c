/* MPI_T before, during and after a job of two ranks. Run it with FERRY_TCP_EAGER_LIMIT=2k. */
#include "check.h"

#define OK(call) CHECK_EQ(call, MPI_SUCCESS)

typedef unsigned long long Number;

static MPI_T_pvar_session session;

static MPI_T_cvar_handle control(const char *name) {
    int index, count;
    MPI_T_cvar_handle handle;
    CONTEXT("%s", name);
    OK(MPI_T_cvar_get_index(name, &index));
    OK(MPI_T_cvar_handle_alloc(index, NULL, &handle, &count));
    return handle;
}

static Number setting(const char *name) {
    Number value;
    OK(MPI_T_cvar_read(control(name), &value));
    return value;
}

static MPI_T_pvar_handle gauge(const char *name, int class) {
    int index, count;
    MPI_T_pvar_handle handle;
    CONTEXT("%s", name);
    OK(MPI_T_pvar_get_index(name, class, &index));
    OK(MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count));
    CHECK_EQ(count, 1);
    return handle;
}

static Number reading(MPI_T_pvar_handle handle) {
    Number value;
    OK(MPI_T_pvar_read(session, handle, &value));
    return value;
}

static void swap(int bytes) {
    static char out[64 * KIB], in[64 * KIB];
    MPI_Sendrecv(out, bytes, MPI_BYTE, 1 - rank, 0, in, bytes, MPI_BYTE, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
}

/* What a tool does that knows nothing of Ferry. */
static void walk_everything(void) {
    int controls, gauges, categories, found, count, class, listed[2] = {0, 0};
    char name[100], help[400];
    MPI_Datatype type;
    OK(MPI_T_cvar_get_num(&controls));
    for (int i = 0; i < controls; i++) {
        int name_room = sizeof name, help_room = sizeof help;
        MPI_T_cvar_handle handle;
        OK(MPI_T_cvar_get_info(i, name, &name_room, NULL, &type, NULL, help, &help_room, NULL, NULL));
        CHECK(name_room == (int)strlen(name) + 1 && help[0]);
        OK(MPI_T_cvar_get_index(name, &found));
        CHECK_EQ(found, i);
        OK(MPI_T_cvar_handle_alloc(i, NULL, &handle, &count));
        size_t bytes = count * (type == MPI_CHAR ? 1 : type == MPI_INT ? sizeof(int) : sizeof(Number));
        unsigned char *value = new_blank(bytes);
        OK(MPI_T_cvar_read(handle, value));
        CHECK_BLANK(value + bytes, GUARD_BYTES);
        MPI_T_cvar_handle freed = handle;
        OK(MPI_T_cvar_handle_free(&handle));
        CHECK(handle == MPI_T_CVAR_HANDLE_NULL);
        CHECK_EQ(MPI_T_cvar_read(freed, value), MPI_T_ERR_INVALID_HANDLE);
        free(value);
    }
    OK(MPI_T_pvar_get_num(&gauges));
    for (int i = 0; i < gauges; i++) {
        int name_room = sizeof name;
        OK(MPI_T_pvar_get_info(i, name, &name_room, NULL, &class, &type, NULL, NULL, NULL, NULL, NULL, NULL, NULL));
        CHECK(type == (class == MPI_T_PVAR_CLASS_TIMER ? MPI_DOUBLE : MPI_UNSIGNED_LONG_LONG));
        OK(MPI_T_pvar_get_index(name, class, &found));
        CHECK_EQ(found, i);
    }
    OK(MPI_T_category_get_num(&categories));
    for (int i = 0; i < categories; i++) {
        int held[2], first[3] = {-1, -1, -1};
        OK(MPI_T_category_get_info(i, NULL, NULL, NULL, NULL, &held[0], &held[1], NULL));
        OK((held[0] ? MPI_T_category_get_cvars : MPI_T_category_get_pvars)(i, 2, first));
        CHECK(first[0] == 0 && first[1] == 1 && first[2] == -1);
        listed[0] += held[0], listed[1] += held[1];
    }
    CHECK(controls > 0 && gauges > 0 && listed[0] == controls && listed[1] == gauges);
    CHECK_EQ(MPI_T_cvar_get_info(controls, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL), MPI_T_ERR_INVALID_INDEX);
    CHECK_EQ(MPI_T_cvar_get_index("FERRY_NOTHING", &found), MPI_T_ERR_INVALID_NAME);
    CHECK_EQ(MPI_T_pvar_get_index("ferry_shm_bytes", MPI_T_PVAR_CLASS_STATE, &found), MPI_T_ERR_INVALID_NAME);
    OK(MPI_T_event_get_num(&count));
    CHECK_EQ(count, 0);
    CHECK_EQ(MPI_T_source_get_info(0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL), MPI_T_ERR_INVALID_INDEX);
}

static void change_settings(void) {
    CHECK_EQ(setting("FERRY_TCP_EAGER_LIMIT"), 2 * KIB);
    OK(MPI_T_cvar_write(control("FERRY_EAGER_LIMIT"), &(Number){KIB}));
    CHECK_EQ(setting("FERRY_TCP_EAGER_LIMIT"), KIB);
    CHECK_EQ(setting("FERRY_SHM_RENDEZVOUS_PREFIX"), KIB);

    int index, items, value, room = 20;
    char text[4096];
    MPI_T_enum words;
    OK(MPI_T_cvar_get_index("FERRY_RENDEZVOUS", &index));
    OK(MPI_T_cvar_get_info(index, NULL, NULL, NULL, NULL, &words, NULL, NULL, NULL, NULL));
    OK(MPI_T_enum_get_info(words, &items, NULL, NULL));
    OK(MPI_T_enum_get_item(words, items - 1, &value, text, &room));
    CHECK_TEXT(text, "copy");
    OK(MPI_T_cvar_write(control("FERRY_RENDEZVOUS"), &value));
    CHECK_EQ(MPI_T_cvar_write(control("FERRY_RENDEZVOUS"), &items), MPI_T_ERR_INVALID);
    OK(MPI_T_cvar_read(control("FERRY_VERBS_RENDEZVOUS"), &index));
    CHECK_EQ(index, value);

    OK(MPI_T_cvar_write(control("FERRY_ALGORITHMS"), "bcast=binomial"));
    CHECK_EQ(MPI_T_cvar_write(control("FERRY_TRANSPORTS"), "pigeon"), MPI_T_ERR_INVALID);
    OK(MPI_T_cvar_read(control("FERRY_ALGORITHMS"), text));
    CHECK_TEXT(text, "bcast=binomial");
}

static void count_messages(void) {
    MPI_T_pvar_handle eager = gauge("ferry_point_to_point_eager_messages", MPI_T_PVAR_CLASS_COUNTER),
                      segmented = gauge("ferry_point_to_point_segmented_bytes", MPI_T_PVAR_CLASS_AGGREGATE),
                      held = gauge("ferry_unexpected_bytes", MPI_T_PVAR_CLASS_LEVEL);
    swap(8);
    CHECK_EQ(reading(eager), 0);
    OK(MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES));
    swap(KIB), swap(0), swap(KIB + 1), MPI_Barrier(WORLD);
    CHECK_EQ(reading(eager), 2);
    CHECK_EQ(reading(segmented), KIB + 1);

    Number value;
    OK(MPI_T_pvar_stop(session, eager));
    swap(8);
    OK(MPI_T_pvar_readreset(session, eager, &value));
    CHECK(value == 2 && reading(eager) == 0);
    OK(MPI_T_pvar_write(session, eager, &(Number){40}));
    OK(MPI_T_pvar_start(session, eager));
    swap(8);
    CHECK_EQ(reading(eager), 41);
    OK(MPI_T_pvar_reset(session, MPI_T_PVAR_ALL_HANDLES));
    CHECK_EQ(reading(eager) + reading(segmented), 0);

    char block[1000] = {0};
    MPI_Request send;
    MPI_Isend(block, sizeof block, MPI_BYTE, 1 - rank, 1, WORLD, &send);
    MPI_Probe(1 - rank, 1, WORLD, MPI_STATUS_IGNORE);
    CHECK(reading(held) >= sizeof block);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    MPI_Recv(block, sizeof block, MPI_BYTE, 1 - rank, 1, WORLD, MPI_STATUS_IGNORE);
    CHECK_EQ(MPI_T_pvar_start(session, held), MPI_T_ERR_PVAR_NO_STARTSTOP);
    CHECK_EQ(MPI_T_pvar_reset(session, held), MPI_T_ERR_PVAR_NO_WRITE);
    CHECK_EQ(MPI_T_pvar_read(session, MPI_T_PVAR_ALL_HANDLES, &value), MPI_T_ERR_INVALID_HANDLE);
    CHECK_EQ(MPI_T_pvar_read(MPI_T_PVAR_SESSION_NULL, held, &value), MPI_T_ERR_INVALID_SESSION);
}

int main(void) {
    int level, count;
    CHECK_EQ(MPI_T_cvar_get_num(&count), MPI_T_ERR_NOT_INITIALIZED);
    OK(MPI_T_init_thread(MPI_THREAD_MULTIPLE, &level));
    OK(MPI_T_init_thread(MPI_THREAD_MULTIPLE, &level));
    OK(MPI_T_finalize());
    walk_everything();
    change_settings();
    OK(MPI_T_pvar_session_create(&session));
    MPI_T_pvar_handle whole_run = gauge("ferry_point_to_point_segmented_messages", MPI_T_PVAR_CLASS_COUNTER);
    OK(MPI_T_pvar_start(session, whole_run));

    start();
    CHECK_EQ(MPI_T_cvar_write(control("FERRY_EAGER_LIMIT"), &(Number){0}), MPI_T_ERR_CVAR_SET_NEVER);
    count_messages();
    swap(2 * KIB);
    int status = finish();

    CHECK_EQ(reading(whole_run), 1);
    CHECK_EQ(setting("FERRY_EAGER_LIMIT"), KIB);
    OK(MPI_T_pvar_handle_free(session, &whole_run));
    OK(MPI_T_pvar_session_free(&session));
    CHECK(whole_run == MPI_T_PVAR_HANDLE_NULL && session == MPI_T_PVAR_SESSION_NULL);
    OK(MPI_T_finalize());
    CHECK_EQ(MPI_T_finalize(), MPI_T_ERR_NOT_INITIALIZED);
    return status;
}
