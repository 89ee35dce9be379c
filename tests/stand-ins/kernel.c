/* Stands in for AArch64's Linux before 6.10, whose userfaultfd opens but refuses write protection. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/ioctl.h>
#include <linux/userfaultfd.h>
#include <sys/syscall.h>
#include <unistd.h>

int ioctl(int descriptor, unsigned long request, void *argument) {
    if ((unsigned)request == UFFDIO_REGISTER && ((struct uffdio_register *)argument)->mode & UFFDIO_REGISTER_MODE_WP)
        return errno = EINVAL, -1;
    return syscall(SYS_ioctl, descriptor, request, argument);
}
