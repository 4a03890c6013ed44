/* The default thread count follows the cgroup's quota. The arguments are a folder that stands for the root of a
 * container, and the count to expect there on a machine with 64 CPUs. */
#include "host.h"

#include <sched.h>
#include <unistd.h>

/* Stands in for the C library's. */
int sched_getaffinity(pid_t process, size_t size, cpu_set_t *cpus) {
    (void)process;
    CPU_ZERO_S(size, cpus);
    for (int cpu = 0; cpu < 64; cpu++)
        CPU_SET_S(cpu, size, cpus);
    return 0;
}

int main(int count, char **arguments) {
    CHECK(count == 3 && unsetenv("AC_NUM_THREADS") == 0 && unsetenv("OMP_NUM_THREADS") == 0);
    if ((geteuid() != 0 && unshare(CLONE_NEWUSER) != 0) || chroot(arguments[1]) != 0) {
        perror("this test needs chroot, as root or in a user namespace");
        return SKIPPED;
    }
    if (ac_get_num_threads() != atoi(arguments[2]))
        FAIL("the default count is %d, not %s", (int)ac_get_num_threads(), arguments[2]);
    return 0;
}
