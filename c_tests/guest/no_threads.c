/* Where no thread, or only some, can be created, the work is done all the same. */
#include "host.h"
#include "workload.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>

static atomic_int allowed, refused;

/* Stands in for the C library's, as the system's own limits do not bind root. */
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*function)(void *), void *argument) {
    int (*create)(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
    if (allowed-- <= 0) {
        refused++;
        return EAGAIN;
    }
    void *symbol = dlsym(RTLD_NEXT, "pthread_create");
    memcpy(&create, &symbol, sizeof create);
    return create(thread, attributes, function, argument);
}

static uint64_t expected;

static void work_then_recover(void) {
    CHECK_OK(ac_set_num_threads(4));
    CHECK(run_workload() == expected);
    CHECK(refused > 0);
    allowed = 100;
    for (int tries = 0; find_workers().count < 3; tries++) {
        CHECK(tries < 600);
        sleep_ms(100);
        CHECK(run_workload() == expected);
    }
}

int main(void) {
    CHECK_OK(ac_set_num_threads(1));
    expected = run_workload();
    CHECK(refused == 0);
    pid_t none = start_child(work_then_recover);
    allowed = 2;
    in_child(work_then_recover);
    await_child(none);
    return 0;
}
