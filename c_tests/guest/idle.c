/* Idle workers are never scheduled, and take none of the host's signals. */
#include "host.h"
#include "workload.h"

#include <signal.h>

static bool stay_asleep(void) {
    Workers before = await_idle_workers(3);
    sleep_ms(1200);
    Workers after = find_workers();
    return after.asleep == after.count && after.switches == before.switches;
}

int main(void) {
    sigset_t own;
    CHECK(sigemptyset(&own) == 0 && pthread_sigmask(SIG_SETMASK, &own, NULL) == 0);
    CHECK_OK(ac_set_num_threads(4));
    run_workload();
    /* On a busy machine, a worker may seem asleep while it only waits for another. */
    for (int tries = 0; !stay_asleep(); tries++)
        CHECK(tries < 10);

    const int signals[] = {SIGINT, SIGTERM, SIGALRM, SIGCHLD, SIGUSR1};
    CHECK(pthread_sigmask(SIG_SETMASK, NULL, &own) == 0);
    for (size_t i = 0; i < COUNT(signals); i++)
        CHECK((find_workers().blocked >> (signals[i] - 1) & 1) && !sigismember(&own, signals[i]));
    return 0;
}
