/* The Bochs guest's first process: runs the command in /arguments with /environment, reports its status, powers off. */
#define _GNU_SOURCE
#include "amx_request.h"

#include <cpuid.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/io.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

enum { MAX_STRINGS = 256, BROKEN = 125 };

static void finish(int status) {
    enum { POWER_PORT = 0x8900 };
    printf("GUEST-EXIT %d\n", status);
    fflush(stdout);
    tcdrain(STDOUT_FILENO);
    usleep(20000);
    ioperm(POWER_PORT, 1, 1);
    for (const char *letter = "Shutdown"; *letter; letter++)
        outb(*letter, POWER_PORT);
    for (;;)
        pause();
}

static void require(int succeeded, const char *what) {
    if (!succeeded) {
        perror(what);
        finish(BROKEN);
    }
}

/* Fills `strings`, which is all NULL, from a file in which each ends with a zero byte. */
static void read_strings(const char *path, char *strings[MAX_STRINGS]) {
    FILE *file = fopen(path, "r");
    size_t count = 0, size = 0;
    require(file != NULL, path);
    while (getdelim(&strings[count], &size, '\0', file) > 0) {
        size = 0;
        errno = E2BIG;
        require(++count < MAX_STRINGS, path);
    }
    strings[count] = NULL;
    fclose(file);
}

/* The guest's kernel does not manage the tiles. So a module turns them on, the request for them is answered by a mock,
   and no thread is preempted, since nothing would save its tiles. */
static void provide_amx(const char *answer) {
    unsigned a, b, c, d;
    __cpuid_count(7, 0, a, b, c, d);
    if (!(d & bit_AMX_TILE) || strcmp(answer, "absent") == 0)
        return;
    require(syscall(SYS_finit_module, open("/enable_amx.ko", O_RDONLY | O_CLOEXEC), "", 0) == 0, "enable_amx.ko");
    require(answer_amx_requests(SECCOMP_RET_ERRNO | (strcmp(answer, "refused") == 0 ? EPERM : 0)) == 0, "seccomp");
    require(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1}) == 0, "sched_setscheduler");
}

int main(void) {
    static char *arguments[MAX_STRINGS], *environment[MAX_STRINGS];
    int status;
    /* It mounts file systems and loads a module, so it must never start outside the guest. */
    if (getpid() != 1 || !getenv("BOCHS_AMX"))
        return BROKEN;
    puts("GUEST-BEGIN");
    fflush(stdout);
    require(mount("proc", "/proc", "proc", 0, NULL) == 0, "/proc");
    require(mount("sys", "/sys", "sysfs", 0, NULL) == 0, "/sys");
    require(mount("dev", "/dev", "devtmpfs", 0, NULL) == 0, "/dev");
    read_strings("/arguments", arguments);
    read_strings("/environment", environment);
    provide_amx(getenv("BOCHS_AMX"));
    pid_t child = fork();
    if (child == 0) {
        execve(arguments[0], arguments, environment);
        perror(arguments[0]);
        _exit(BROKEN);
    }
    require(child > 0 && waitpid(child, &status, 0) == child, "fork");
    finish(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}
