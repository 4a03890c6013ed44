/* A thread with a stack of 128 KiB makes the library's first call, starts its workers, and runs every operation. */
#include "host.h"
#include "workload.h"

static void *work(void *result) {
    const ac_dtype dtypes[] = {AC_F32, AC_BF16, AC_F16};
    for (size_t i = 0; i < COUNT(dtypes); i++) {
        Recipe recipe = THREADED;
        recipe.dtype = dtypes[i];
        Operands operands = make_operands(recipe);
        for (size_t scope = 0; scope < COUNT(dtypes); scope++) {
            CHECK_OK(ac_set_num_threads(scope == i ? 4 : 1));
            CHECK_OK(ac_autocast_enter(dtypes[scope]));
            *(uint64_t *)result += run_steps(&operands);
            CHECK_OK(ac_autocast_exit());
        }
        CHECK_REFUSED(ac_matmul(&operands.rows, &operands.rows, &(ac_tensor){0}), AC_ERR_SHAPE, "shape");
        free_operands(&operands);
    }
    return NULL;
}

int main(void) {
    uint64_t found = 0, expected = 0;
    join_thread(start_thread(work, &found, 128 << 10));
    work(&expected);
    CHECK(found == expected);
    return 0;
}
