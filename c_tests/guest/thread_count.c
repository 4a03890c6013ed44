/* The default thread count follows the affinity mask, and an absurd count is capped or refused. */
#include "host.h"
#include "workload.h"

#include <sched.h>

static void affinity(void) {
    cpu_set_t all, some;
    int32_t usual = ac_get_num_threads(), count = 0;
    CHECK(sched_getaffinity(0, sizeof all, &all) == 0 && usual <= CPU_COUNT(&all));
    CPU_ZERO(&some);
    for (int cpu = 0; count < usual; cpu++) {
        if (!CPU_ISSET(cpu, &all))
            continue;
        CPU_SET(cpu, &some);
        CHECK(sched_setaffinity(0, sizeof some, &some) == 0);
        CHECK_OK(ac_set_num_threads(0));
        CHECK(ac_get_num_threads() == ++count);
    }
}

static void absurd_variable(void) {
    CHECK(setenv("AC_NUM_THREADS", "4000000000", 1) == 0);
    CHECK(ac_get_num_threads() == 256);
}

static void absurd_argument(void) {
    CHECK_OK(ac_set_num_threads(1));
    uint64_t expected = run_workload();
    CHECK(find_workers().count == 0);
    CHECK_REFUSED(ac_set_num_threads(INT32_MIN), AC_ERR_ARGUMENT, "-2147483648");
    CHECK_OK(ac_set_num_threads(INT32_MAX));
    CHECK(ac_get_num_threads() == 256);
    CHECK(run_workload() == expected);
    CHECK(find_workers().count < 256);
}

int main(void) {
    CHECK(unsetenv("AC_NUM_THREADS") == 0 && unsetenv("OMP_NUM_THREADS") == 0);
    in_child(affinity);
    in_child(absurd_variable);
    in_child(absurd_argument);
    return 0;
}
