/* A correct program: a job waits for its slow child while only a group, and no communicator, names that child. */
#include "../dynamic/family.h"

int main(void) {
    start();
    int is_child = parent() != MPI_COMM_NULL;
    MPI_Comm other = is_child ? parent() : spawn("child", 1, WORLD);
    MPI_Group ours, theirs;
    MPI_Comm_group(WORLD, &ours);
    MPI_Comm_remote_group(other, &theirs);
    MPI_Comm_free(&other);
    if (is_child) sleep(4);
    MPI_Intercomm_create_from_groups(ours, 0, theirs, 0, "again", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &other);
    check_all_pairs(other, 8);
    MPI_Comm_disconnect(&other);
    return is_child ? MPI_Finalize() : finish();
}
