/* So many attributes and info keys that a search through all of them for each would take many minutes. */
#include "check.h"

enum { KEYS = 300000 };

static void attributes(void) {
    int *keys = malloc(KEYS * sizeof *keys), found;
    void *value;
    MPI_Comm copy;
    for (long i = 0; i < KEYS; i++) {
        MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &keys[i], NULL);
        MPI_Comm_set_attr(WORLD, keys[i], (void *)i);
    }
    MPI_Comm_dup(WORLD, &copy);
    for (long i = 0; i < KEYS; i++) {
        MPI_Comm_get_attr(copy, keys[i], &value, &found);
        CHECK(found && value == (void *)i);
        MPI_Comm_delete_attr(WORLD, keys[i]);
        MPI_Comm_free_keyval(&keys[i]);
    }
    MPI_Comm_free(&copy);
    free(keys);
}

static void info_keys(void) {
    char key[MPI_MAX_INFO_KEY + 1];
    MPI_Info info;
    MPI_Info_create(&info);
    for (int i = 0; i < KEYS; i++) sprintf(key, "%d", i), MPI_Info_set(info, key, "value");
    for (int i = 0; i < KEYS; i++) {
        MPI_Info_get_nthkey(info, i, key);
        CHECK_EQ(atoi(key), i);
    }
    for (int i = 0; i < KEYS; i++) sprintf(key, "%d", i), MPI_Info_delete(info, key);
    MPI_Info_free(&info);
}

RUN_CASES(CASE(attributes), CASE(info_keys))
