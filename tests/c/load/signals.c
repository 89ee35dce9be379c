/* The program's signals are its own. Ferry handles only those of a crash, where the program does not. */
#include "check.h"
#include <dlfcn.h>
#include <signal.h>
#include <sys/time.h>

static void (*handlers[NSIG])(int);
static sigset_t mask;
static volatile sig_atomic_t alarms;

static void (*handler_of(int signal))(int) {
    struct sigaction action = {0};
    sigaction(signal, NULL, &action);
    return action.sa_handler;
}

static int has_ferrys_crash_handler(int signal) {
    Dl_info code;
    int is_crash = signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE || signal == SIGILL || signal == SIGABRT;
    return is_crash && dladdr((void *)handler_of(signal), &code) && strstr(code.dli_fname, "libferry_engine");
}

static void check_unchanged(void) {
    sigset_t now;
    sigprocmask(SIG_SETMASK, NULL, &now);
    for (int signal = 1; signal < NSIG; signal++) {
        CONTEXT("signal %d", signal);
        CHECK(handler_of(signal) == handlers[signal] || (handlers[signal] == SIG_DFL && has_ferrys_crash_handler(signal)));
        CHECK_EQ(sigismember(&now, signal), sigismember(&mask, signal));
    }
}

static void exchange(long bytes) {
    unsigned char *buffer = new_pattern(bytes, rank);
    MPI_Sendrecv_replace(buffer, bytes, MPI_BYTE, 1 - rank, 0, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK_PATTERN(buffer, bytes, 1 - rank);
    free(buffer);
}

/* A thread of the library's that took this signal would end the process. */
static void a_blocked_signal_stays_pending(void) {
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, SIGUSR1);
    sigprocmask(SIG_BLOCK, &one, NULL);
    kill(getpid(), SIGUSR1);
    exchange(large_size(MIB));
    CHECK_EQ(sigwaitinfo(&one, NULL), SIGUSR1);
    sigprocmask(SIG_UNBLOCK, &one, NULL);
}

static void count_alarm(int signal) { alarms += signal == SIGALRM; }

/* A profiler's timer, without SA_RESTART. */
static void interrupted_calls_carry_on(void) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = count_alarm}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    for (int round = 0; round < 4; round++) {
        for (int until = alarms + 20; rank == round % 2 && alarms < until;) pause();
        exchange(round < 2 ? 8 : large_size(MIB));
    }
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    signal(SIGALRM, handlers[SIGALRM]);
}

int main(void) {
    signal(SIGFPE, count_alarm);
    for (int signal = 1; signal < NSIG; signal++) handlers[signal] = handler_of(signal);
    sigprocmask(SIG_SETMASK, NULL, &mask);
    start();
    exchange(large_size(MIB));
    check_unchanged();
    a_blocked_signal_stays_pending();
    interrupted_calls_carry_on();
    finish();
    check_unchanged();
}
