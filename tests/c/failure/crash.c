/* crash HOW: every rank crashes, or ends the job, on the line that names HOW in a comment. */
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/resource.h>

#include "check.h"

static const char *how;
static int *volatile nowhere;
static void (*volatile nothing)(void);
static struct sigaction earlier;
static sigjmp_buf recovery;

static int is(const char *name) { return !strcmp(how, name); }

static void *store(void *unused) {
    *nowhere = 1; /* store */
    return unused;
}

__attribute__((noinline)) static int recurse(volatile int *depth) {
    volatile int deeper[64] = {*depth + 1};
    return deeper[0] < 0 ? 0 : recurse(deeper) + deeper[1]; /* overflow */
}

/* The unwinder finds a return address in no mapping. */
__attribute__((noinline)) static void smash(void) {
    ((void *volatile *)__builtin_frame_address(0))[1] = (void *)16;
    abort(); /* smash */
}

static void recover(int signal) { siglongjmp(recovery, 1); }

static void chain(int signal, siginfo_t *info, void *context) {
    if (earlier.sa_handler != SIG_DFL) earlier.sa_sigaction(signal, info, context);
    if (is("chain_and_exit")) _exit(9);
}

static void abort_job(int signal) { MPI_Abort(WORLD, 4); /* handler */ }

int main(int argc, char **argv) {
    static char small_stack[40 << 10];
    pthread_t thread;
    how = argv[1];
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setrlimit(RLIMIT_STACK, &(struct rlimit){1 << 20, 1 << 20});
    if (is("own")) signal(SIGSEGV, recover);
    start();
    MPI_Barrier(WORLD);
    if (is("own") && sigsetjmp(recovery, 1)) return finish();
    if (is("default")) return signal(SIGSEGV, SIG_DFL) == SIG_DFL ? finish() : 1;
    if (!strncmp(how, "chain", 5)) sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = chain, .sa_flags = SA_SIGINFO}, &earlier);
    if (is("chain_raise")) raise(SIGSEGV), _exit(0);
    if (is("restored")) signal(SIGSEGV, signal(SIGSEGV, recover));
    if (is("handler")) {
        sigaltstack(&(stack_t){.ss_sp = small_stack, .ss_size = sizeof small_stack}, NULL);
        sigaction(SIGSEGV, &(struct sigaction){.sa_handler = abort_job, .sa_flags = SA_ONSTACK}, NULL);
    }
    if (is("threads")) pthread_create(&thread, NULL, store, NULL);
    if (is("overflow")) recurse(&argc);
    if (is("smash")) smash();
    if (is("call")) nothing();                                   /* call */
    if (is("abort")) abort();                                    /* abort */
    if (is("mpi_abort")) MPI_Abort(WORLD, 3);                    /* mpi_abort */
    if (is("error")) MPI_Send(&argc, 1, MPI_INT, 99, 0, WORLD); /* error */
    store(NULL);
    FAIL("outlived %s", how);
}
