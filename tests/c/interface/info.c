/* Info objects. */
#include "check.h"

static const char *value_of(MPI_Info info, const char *key) {
    static char value[MPI_MAX_INFO_VAL + 1];
    int room = sizeof value, found = -1;
    MPI_Info_get_string(info, key, &room, value, &found);
    return found ? value : "(none)";
}

static int keys_in(MPI_Info info) {
    int count = -1;
    MPI_Info_get_nkeys(info, &count);
    return count;
}

static MPI_Info new_info(void) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "colour", "red");
    MPI_Info_set(info, "shape", "two words");
    return info;
}

static void set_replace_and_delete(void) {
    MPI_Info info = new_info();
    MPI_Info_set(info, "colour", "green");
    CHECK_EQ(keys_in(info), 2);
    CHECK_TEXT(value_of(info, "colour"), "green");
    CHECK_TEXT(value_of(info, "Colour"), "(none)");
    MPI_Info_delete(info, "colour");
    CHECK_EQ(keys_in(info), 1);
    CHECK_TEXT(value_of(info, "shape"), "two words");
    MPI_Info_free(&info);
    CHECK(info == MPI_INFO_NULL);
}

static void a_duplicate_has_the_same_order_and_its_own_life(void) {
    MPI_Info info = new_info(), copy;
    MPI_Info_dup(info, &copy);
    for (int i = 0; i < 2; i++) {
        char key[MPI_MAX_INFO_KEY + 1], copied[MPI_MAX_INFO_KEY + 1];
        MPI_Info_get_nthkey(info, i, key);
        MPI_Info_get_nthkey(copy, i, copied);
        CHECK_TEXT(copied, key);
    }
    MPI_Info_set(info, "colour", "blue");
    MPI_Info_free(&info);
    CHECK_TEXT(value_of(copy, "colour"), "red");
    MPI_Info_free(&copy);
}

static void short_buffers(void) {
    MPI_Info info = new_info();
    char value[8] = "#######";
    int room = 0, found = 0, length = -1;
    MPI_Info_get_string(info, "shape", &room, value, &found);
    CHECK(found && room == sizeof "two words" && value[0] == '#');
    room = 4;
    MPI_Info_get_string(info, "shape", &room, value, &found);
    CHECK(room == sizeof "two words" && !memcmp(value, "two\0###", 8));
    MPI_Info_get_string(info, "absent", &room, value, &found);
    CHECK(!found && room == sizeof "two words");
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    MPI_Info_get(info, "shape", 5, value, &found);
    CHECK(found && !memcmp(value, "two w\0#", 8));
    MPI_Info_get_valuelen(info, "shape", &length, &found);
    CHECK(found && length == strlen("two words"));
    MPI_Info_free(&info);
}

static void mistakes(void) {
    static char endless[MPI_MAX_INFO_VAL + MPI_MAX_INFO_KEY + 2];
    memset(endless, 'x', sizeof endless - 1);
    MPI_Info info = new_info();
    errors_return();
    CHECK_CLASS(MPI_Info_delete(info, "absent"), MPI_ERR_INFO_NOKEY);
    CHECK_CLASS(MPI_Info_set(info, endless, "value"), MPI_ERR_INFO_KEY);
    CHECK_CLASS(MPI_Info_set(info, "key", endless), MPI_ERR_INFO_VALUE);
    CHECK(MPI_Info_get_nthkey(info, 2, endless) != MPI_SUCCESS);
    CHECK_CLASS(MPI_Info_set(MPI_INFO_NULL, "key", "value"), MPI_ERR_INFO);
    CHECK_EQ(keys_in(info), 2);
    MPI_Info_free(&info);
}

static void the_environment(void) { CHECK_EQ(atoi(value_of(MPI_INFO_ENV, "maxprocs")), ranks); }

static void the_environment_has_no_value_over_the_limit(void) {
    static char endless[2 * MPI_MAX_INFO_VAL];
    memset(endless, 'x', sizeof endless - 1);
    MPI_Info info;
    MPI_Info_create_env(2, (char *[]){"program", endless, NULL}, &info);
    CHECK_TEXT(value_of(info, "command"), "program");
    CHECK_TEXT(value_of(info, "argv"), "(none)");
    MPI_Info_free(&info);
}

int main(void) {
    /* Info objects need no MPI_Init, and outlive MPI_Finalize. */
    MPI_Info early = new_info(), early_environment;
    MPI_Info_create_env(0, NULL, &early_environment);
    start();
    CHECK_EQ(atoi(value_of(early_environment, "maxprocs")), ranks);
    MPI_Info_free(&early_environment);
    const struct check_case cases[] = {CASE(set_replace_and_delete),
                                       CASE(a_duplicate_has_the_same_order_and_its_own_life),
                                       CASE(short_buffers), CASE(mistakes), CASE(the_environment),
                                       CASE(the_environment_has_no_value_over_the_limit)};
    run_cases(cases, LENGTH(cases), NULL, 0);
    finish();
    CHECK_TEXT(value_of(early, "colour"), "red");
    MPI_Info_free(&early);
}
