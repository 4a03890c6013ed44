/* Thousands of threads each work, fail a call and end with a scope open, and leave no memory behind. */
#include "heap.h"
#include "host.h"
#include "workload.h"

enum { THREADS = 3000 };

static Operands operands;

static void *work_briefly(void *number) {
    ac_tensor out = {0};
    CHECK_OK(ac_autocast_enter(AC_BF16));
    CHECK_OK(run_step((int)((size_t)number % STEPS), &operands, &out));
    CHECK_STATUS(ac_relu(NULL, &out), AC_ERR_ARGUMENT);
    ac_tensor_free(&out);
    return NULL;
}

/* Returns the memory in use afterwards. */
static size_t run_threads(size_t count) {
    for (size_t number = 0; number < count; number++)
        join_thread(start_thread(work_briefly, (void *)number, 0));
    await_idle_workers(1);
    return heap_in_use();
}

int main(void) {
    CHECK_OK(ac_set_num_threads(2));
    operands = make_operands(THREADED);
    /* What the library keeps for reuse is bounded, so it stops growing. The smallest leak would not. */
    size_t before = run_threads(4 * STEPS);
    for (int attempt = 0; attempt < 3; attempt++) {
        size_t after = run_threads(THREADS);
        printf("%zu bytes were in use, and after %d threads %zu\n", before, THREADS, after);
        if (after < before + THREADS * 4)
            return 0;
        before = after;
    }
    FAIL("memory keeps growing");
}
