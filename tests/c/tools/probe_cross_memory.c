/* Succeeds where a process may read the memory of another that allows it. */
#define _GNU_SOURCE
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
    int status = 1;
    struct iovec word = {&status, sizeof status};
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
    if (fork() == 0) return process_vm_readv(getppid(), &word, 1, &word, 1, 0) < 0;
    wait(&status);
    return status != 0;
}
