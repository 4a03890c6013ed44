/* 64 threads call at once, each in a scope of its own, and share frozen weights from their first use. Meanwhile another
 * keeps changing the thread count. */
#include "host.h"
#include "workload.h"

#include <stdatomic.h>

enum { CALLERS = 64 };
static const ac_dtype scopes[] = {AC_DTYPE_NONE, AC_BF16, AC_F16, AC_F32};

static Operands shared;
static uint64_t expected[COUNT(scopes)];
static pthread_barrier_t start;
static atomic_bool done;

static uint64_t run_in_scope(ac_dtype dtype, const Operands *operands) {
    CHECK(ac_autocast_depth() == 0);
    CHECK_OK(ac_autocast_enter(dtype));
    uint64_t result = run_steps(operands);
    CHECK(ac_autocast_dtype() == dtype);
    CHECK_OK(ac_autocast_exit());
    return result;
}

static void *call(void *argument) {
    size_t number = (size_t)argument, scope = number % COUNT(scopes);
    char own[16];
    snprintf(own, sizeof own, "%d", -1000 - (int)number);
    CHECK_STATUS(ac_set_num_threads(atoi(own)), AC_ERR_ARGUMENT);
    pthread_barrier_wait(&start);
    CHECK(run_in_scope(scopes[scope], &shared) == expected[scope]);
    CHECK(strstr(ac_last_error(), own));
    return NULL;
}

static void *change_count(void *unused) {
    for (int32_t round = 0; !done; round++) {
        CHECK_OK(ac_set_num_threads(round % 9));
        sleep_ms(1);
    }
    return unused;
}

int main(void) {
    CHECK_OK(ac_set_num_threads(1));
    Operands own = make_operands(THREADED);
    for (size_t i = 0; i < COUNT(scopes); i++)
        expected[i] = run_in_scope(scopes[i], &own);
    CHECK(expected[0] != expected[1] && expected[1] != expected[2]);
    free_operands(&own);

    shared = make_operands(THREADED);
    CHECK(pthread_barrier_init(&start, NULL, CALLERS) == 0);
    pthread_t callers[CALLERS], changer = start_thread(change_count, NULL, 0);
    for (size_t i = 0; i < CALLERS; i++)
        callers[i] = start_thread(call, (void *)i, 0);
    for (size_t i = 0; i < CALLERS; i++)
        join_thread(callers[i]);
    done = true;
    join_thread(changer);
    free_operands(&shared);
    return 0;
}
