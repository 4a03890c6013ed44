/* Both sides of a fork compute, with weights that were frozen and packed before it. */
#include "host.h"
#include "workload.h"

#include <stdatomic.h>

static Operands operands;
static uint64_t expected;
static atomic_bool done;

static void prepare(Recipe recipe) {
    operands = make_operands(recipe);
    expected = run_steps(&operands);
}

static void compute(void) { CHECK(run_steps(&operands) == expected); }

static void child(void) {
    CHECK(find_workers().count == 0);
    compute();
    await_idle_workers(3);
    Operands own = make_operands(LARGE);
    CHECK(run_steps(&own) == expected);
    free_operands(&own);
}

static void child_with_a_child(void) {
    child();
    in_child(child);
    free_operands(&operands);
}

static void *keep_computing(void *unused) {
    while (!done)
        compute();
    return unused;
}

int main(void) {
    CHECK_OK(ac_set_num_threads(4));
    prepare(LARGE);
    await_idle_workers(3);
    pid_t first = start_child(child_with_a_child);
    compute();
    await_child(first);
    free_operands(&operands);

    /* These children inherit locks, scratch space and posted work that belong to threads they do not have. */
    prepare(THREADED);
    pthread_t busy = start_thread(keep_computing, NULL, 0);
    for (int round = 0; round < 20; round++)
        in_child(compute);
    done = true;
    join_thread(busy);
    free_operands(&operands);
    return 0;
}
